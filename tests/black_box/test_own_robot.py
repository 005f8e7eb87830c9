"""A user's own XML file as a simulator, and the parameters that can be named."""

import math

import numpy as np
import pytest

pytest.importorskip("mujoco")

import mujoco
from scipy import stats

from abc_agents import ABCThompson
from abc_agents.simulation.model import build_model
from abc_envs.mujoco_physics import make_mujoco, mujoco_physics, mujoco_simulator
from abc_envs.prior import around

ARM = """<mujoco><option timestep="0.005"/><worldbody><body name="arm">
<joint name="axle" axis="0 1 0" armature="{armature}" frictionloss="{frictionloss}" damping="0.02"/>
<geom type="capsule" fromto="0 0 0 0 0 -0.3" size="0.02" mass="{mass}"/><site name="tip" pos="0 0 -0.3"/>
</body></worldbody><actuator>{actuator}</actuator>{more}</mujoco>"""
MOTOR = '<motor joint="axle" ctrlrange="-1 1"/>'
SERVO = '<position name="servo" joint="axle" ctrlrange="-1 1" kp="{}" kv="{}"/>'
WHEEL = '<velocity name="wheel" joint="axle" ctrlrange="-1 1" kv="{}"/>'


@pytest.fixture
def arm(tmp_path):
    def written(name="arm.xml", **changes):
        usual = {"armature": 0.01, "frictionloss": 0.05, "mass": 0.5, "actuator": MOTOR, "more": ""}
        (path := tmp_path / name).write_text(ARM.format(**usual | changes))
        return path

    return written


def level(data, action):
    return -((data.qpos[0] - 0.5) ** 2) - 0.01 * action[0] ** 2


def swing(env):
    torques = np.random.default_rng(0).uniform(-1, 1, 15).repeat(10)
    return np.array([env.reset(seed=0)[0]] + [env.step([torque])[0] for torque in torques]), torques


@pytest.mark.parametrize(
    ("physics", "usual", "changed"),
    [
        ({"mass_arm": 1.4}, {}, {"mass": 1.4}),
        ({"armature_axle": 0.03}, {}, {"armature": 0.03}),
        ({"frictionloss_axle": 0.2}, {"frictionloss": 0}, {"frictionloss": 0.2}),
        (
            {"kp_servo": 9, "kv_servo": 0.3},
            {"actuator": SERVO.format(2, 0)},
            {"actuator": SERVO.format(9, 0.3)},
        ),
        ({"kv_wheel": 0.7}, {"actuator": WHEEL.format(0.2)}, {"actuator": WHEEL.format(0.7)}),
    ],
)
def test_a_parameter_acts_as_it_would_in_the_file(arm, physics, usual, changed):
    named = make_mujoco(arm(**usual), reward=level, **physics)
    path = arm("changed.xml", **changed)
    np.testing.assert_allclose(swing(named)[0], swing(make_mujoco(path, reward=level))[0], atol=1e-9)
    assert {name: mujoco_physics(path)[name] for name in physics} == pytest.approx(physics)


def test_a_named_inertia_overrides_what_the_mass_implies(arm):
    usual = make_mujoco(arm(), reward=level).unwrapped.model.body("arm").inertia
    inertia = (
        make_mujoco(arm(), reward=level, inertia_arm=0.02, mass_arm=3.0).unwrapped.model.body("arm").inertia
    )
    assert inertia == pytest.approx(0.02 * usual / usual.max())


@pytest.mark.parametrize(
    ("truth", "written"),
    [
        ({"armature_axle": 0.03, "frictionloss_axle": 0.12, "damping_axle": 0.05}, None),
        ({"mass_arm": 1.4}, {"mass": 1.4}),
    ],
)
def test_a_joint_and_a_link_are_identified_from_a_noisy_log(arm, truth, written):
    task = {"reward": level, "frame_skip": 4}
    real = make_mujoco(arm("real.xml", **written), task) if written else make_mujoco(arm(), task, **truth)
    log, torques = swing(real)
    log += np.random.default_rng(1).normal(0, [0.002, 0.02], log.shape)
    prior = dict.fromkeys(truth, stats.loguniform(0.2, 3) if written else stats.loguniform(0.005, 0.5))
    agent = ABCThompson(simulator=mujoco_simulator(str(arm()), prior, **task), seed=0).observe(log, torques)
    assert agent.posterior.mean() == pytest.approx(truth, rel=0.01 if written else 0.1)


@pytest.mark.parametrize(
    ("task", "batched"),
    [
        ({"reward": level}, True),
        ({"reward": level, "terminated": lambda data: abs(data.qpos[0]) > 0.2}, True),
        ({"reward": level, "observe": lambda data: (np.sin(data.qpos[0]), data.qvel[0])}, True),
        ({"reward": lambda data, action: data.site("tip").xpos[2]}, False),
        ({"reward": lambda data, action: -np.sum(action**2)}, False),  # which would add up a whole batch
        ({"reward": lambda data, action: 1.0 if data.qpos[0] > 0 else 0.0}, False),
        ({"reward": lambda data, action: math.sqrt(8 - data.qpos[0])}, False),  # which fails far away
        ({"reward": level, "terminated": lambda data: np.any(np.abs(data.qvel) > 60)}, False),
    ],
)
def test_the_simulator_steps_as_the_env_does_whatever_its_functions(arm, task, batched):
    model, _ = build_model(mujoco_simulator(arm(), {"mass_arm": around(0.5)}, frame_skip=4, **task))
    assert model.rewindable and model._runner.batched == batched
    env, masses = make_mujoco(arm(), frame_skip=4, mass_arm=0.7, **task), np.array([[0.4, 0.7]])
    env.reset(seed=0)
    states, rewards, ended = model.rollout(env.unwrapped.state_vector()[:, None], np.ones((9, 1, 1)), masses)
    total, terminated = 0.0, False
    for _ in range(9):
        if not terminated:
            seen, reward, terminated, _, _ = env.step([1.0])
            total += reward
    assert (rewards[1], ended[1]) == (pytest.approx(total), terminated)
    assert model.observe(states.copy(), masses)[:, 1] == pytest.approx(seen)


def test_an_episode_starts_at_the_keyframe_and_ends_at_the_limit(arm):
    path = arm(more='<keyframe><key qpos="1.5"/></keyframe>')
    env = make_mujoco(path, reward=level, reset_noise_scale=0.1, max_episode_steps=3)
    assert 0 < np.abs(env.reset(seed=0)[0] - [1.5, 0.0]).max() <= 0.1
    assert [env.step([0.0])[3] for _ in range(3)] == [False, False, True]


def test_positions_are_those_of_the_state_reached(arm):
    env = make_mujoco(arm(), reward=lambda data, action: data.site("tip").xpos[2], frame_skip=20)
    env.reset(seed=0)
    (angle, _), height, *_ = env.step([1.0])
    assert height == pytest.approx(-0.3 * np.cos(angle))


def test_mistakes_are_named(arm, tmp_path):
    with pytest.raises(TypeError, match="Pass a function `reward"):
        mujoco_simulator(arm())
    with pytest.raises(FileNotFoundError, match="no MuJoCo XML file"):
        mujoco_simulator(tmp_path / "absent.xml", reward=level)
    with pytest.raises(ValueError, match="Did you mean 'armature_axle'"):
        mujoco_simulator(arm(), {"armature_axel": around(0.01)}, reward=level)
    with pytest.raises(ValueError, match="`ctrlrange` in the XML file: drive"):
        mujoco_simulator(arm(actuator='<motor name="drive" joint="axle"/>'), reward=level)
    with pytest.raises(ValueError, match="no actuators"):
        mujoco_simulator(arm(actuator=""), reward=level)
    with pytest.raises(ValueError, match="`frame_skip` must be"):
        mujoco_simulator(arm(), reward=level, frame_skip=0)
    with pytest.raises(TypeError, match="`reward` must return one value"):
        build_model(mujoco_simulator(arm(), reward=lambda data, action: (1.0, 2.0)))
    assert mujoco.get_mju_user_warning() is None
