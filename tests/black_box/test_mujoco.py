"""MuJoCo envs as simulators."""

import subprocess
import sys

import gymnasium as gym
import numba
import numpy as np
import pytest

pytest.importorskip("mujoco")

import mujoco
from gymnasium.envs.mujoco.ant_v5 import AntEnv
from gymnasium.envs.mujoco.inverted_pendulum_v5 import InvertedPendulumEnv
from scipy import stats

from abc_agents import ABCThompson, Simulator
from abc_agents.cli import episode_return
from abc_agents.planning import ILQRPlanner
from abc_agents.planning.payoffs import payoffs
from abc_agents.simulation.black_box import SimulatorWarning, mujoco_rules
from abc_agents.simulation.model import build_model, sampling_env
from abc_agents.simulation.policy import RandomPolicy
from abc_agents.simulation.problem import Problem
from abc_envs.mujoco_physics import make_mujoco, mujoco_physics, mujoco_simulator
from abc_envs.prior import around
from abc_envs.spaces import random_actions
from benchmarks.black_box.robots import robot
from benchmarks.black_box.tasks import hidden, mujoco_task


def test_parameters_reach_the_model_and_its_derived_constants():
    physics = {
        "mass_torso": 9.0,
        "damping_leg_joint": 3.0,
        "friction_foot_geom": 0.5,
        "gear_foot_joint": 70.0,
    }
    model = make_mujoco("Hopper-v5", **physics).unwrapped.model
    assert model.body("torso").mass[0] == 9.0 and model.joint("leg_joint").damping[0] == 3.0
    assert model.geom("foot_geom").friction[0] == 0.5 and model.actuator_gear[2, 0] == 70.0
    assert model.body_subtreemass[0] == pytest.approx(model.body_mass.sum())
    assert mujoco_physics("Hopper-v5")["gear_foot_joint"] == 200.0


def test_a_misspelt_name_gets_the_right_one():
    with pytest.raises(ValueError, match="Did you mean 'mass_torso'"):
        mujoco_simulator("Hopper-v5", {"mass_torzo": around(3.0)})


def test_a_missing_extra_names_its_install_command():
    script = "import sys; sys.modules['mujoco'] = None; import abc_envs.mujoco_physics"
    failure = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'pip install ".[mujoco]"' in failure.stderr


def test_threaded_rollouts_match_the_env(monkeypatch):
    simulator, rng = mujoco_task("Hopper-v5", "mass"), np.random.default_rng(0)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 2)
    (threaded, prior), (plain, _) = build_model(simulator), build_model(simulator, n_jobs=1)
    assert (threaded._runner.threads, plain._runner.threads) == (2, 1)
    params, actions = prior.sample(16, rng), rng.uniform(-0.3, 0.3, (20, 3, 16)).astype(np.float32)
    starts = plain.reset(params, rng.standard_normal((1, 16)))
    ours, theirs = (np.vstack(model.rollout(starts, actions, params)) for model in (threaded, plain))
    np.testing.assert_array_equal(ours, theirs)

    env = simulator.make_env(**dict(zip(prior.names, params[:, 0], strict=True)))
    env.reset()
    env.unwrapped.set_state(*np.split(starts[:, 0], 2))
    for action in actions[:, :, 0]:
        if env.step(action)[2]:
            break
    assert ours[:12, 0] == pytest.approx(env.unwrapped.state_vector(), abs=1e-4)


@pytest.fixture
def two_threads(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 2)


@pytest.mark.parametrize(
    "task", [k for k, spec in gym.registry.items() if k.endswith("-v5") and "mujoco" in str(spec.entry_point)]
)
def test_every_gymnasium_env_is_settable_and_steps_alike_in_any_batch(task, two_threads):
    name, usual = next(iter(mujoco_physics(task).items()))
    (model, prior), rng = build_model(mujoco_simulator(task, {name: around(usual)})), np.random.default_rng(0)
    assert model.rewindable and model._runner.batched and model._runner.threads == 2
    params = prior.sample(2, rng)
    starts = model.reset(params, rng.standard_normal((1, 64)))
    actions = np.stack([random_actions(model.action_space, 64, rng) for _ in range(4)])
    together = np.vstack(model.rollout(starts, actions, params))
    for i in range(2):
        alone = model.rollout(starts[:, [i]], actions[:, :, [i]], params[:, [i]])
        np.testing.assert_array_equal(np.vstack(alone)[:, 0], together[:, i])


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("Hopper-v5", {"terminate_when_unhealthy": False, "healthy_reward": 3.0, "frame_skip": 1}),
        ("Walker2d-v5", {"healthy_z_range": (1.2, 1.3), "exclude_current_positions_from_observation": False}),
        ("Ant-v5", {"include_cfrc_ext_in_observation": False, "contact_cost_weight": 0.1, "main_body": 2}),
        ("Pusher-v5", {"reward_near_weight": 2.0, "frame_skip": 1}),
    ],
)
def test_batches_honour_keyword_arguments(task, settings):
    assert build_model(mujoco_simulator(task, **settings))[0]._runner.batched


def test_a_factory_may_choose_the_reward_by_the_parameters():
    simulator = Simulator.from_env(lambda cost: gym.make("Swimmer-v5", ctrl_cost_weight=cost))
    model, _ = build_model(simulator, {"cost": around(1.0)})
    costs = np.array([[0.5, 2.0, 0.5, 1.0]])
    rewards = model.step(np.zeros((10, 1)), np.ones((2, 1)), costs).rewards
    assert model._runner.batched and rewards + 2 * costs[0] == pytest.approx(rewards[0] + 1.0)


def test_rules_that_differ_from_the_envs_are_not_used(monkeypatch):
    monkeypatch.setattr(mujoco_rules, "_MOST_SPEED", 15.0)  # random play is never so fast
    assert not build_model(mujoco_task("Hopper-v5", "mass"))[0]._runner.batched


def test_an_observation_that_is_carried_still_gives_the_state_away():
    problem = Problem(*build_model(mujoco_task("Ant-v5", "mass_torso")), horizon=10)
    assert (
        problem.model.state_size == 29 + 78 and problem.sensors.complete
    )  # only the contact forces are extra


def test_a_step_costs_more_for_a_larger_robot_or_without_batches():
    swimmer, ant = (build_model(mujoco_simulator(task))[0] for task in ("Swimmer-v5", "Ant-v5"))
    wrapped, _ = build_model(Simulator.from_env(lambda: gym.Wrapper(gym.make("Swimmer-v5").unwrapped)))
    assert swimmer.step_cost < wrapped.step_cost < ant.step_cost


class WindyPendulum(InvertedPendulumEnv):
    def __init__(self, gain=1.0, wind=0.0, gusts=0.0):
        super().__init__()
        self.gain, self.wind, self.gusts = gain, wind, gusts

    def step(self, action):
        self.data.xfrc_applied[1, 0] = self.wind + self.gusts * np.sin(20 * self.data.time)
        return super().step(self.gain * action)


@pytest.mark.parametrize(
    ("name", "belief", "truth"),
    [("gain", stats.uniform(0.5, 1), 0.8), ("wind", stats.uniform(-50, 100), 20.0)],
)
def test_a_force_or_a_scaled_action_acts_in_a_large_batch(name, belief, truth, two_threads):
    model, _ = build_model(Simulator.from_env(WindyPendulum), {name: belief})
    env = WindyPendulum(**{name: truth})
    starts = np.tile(env.reset(seed=0)[0][:, None], 300)
    states = model.step(starts, np.full((1, 1), 0.5), np.full((1, 1), truth)).states
    assert states[:, -1] == pytest.approx(env.step(np.full(1, 0.5))[0], abs=1e-6)


def test_a_clock_is_found_although_the_median_switches_it_off():
    with pytest.warns(SimulatorWarning, match="did not repeat"):
        build_model(Simulator.from_env(WindyPendulum), {"gusts": stats.uniform(-300, 600)})


def test_a_reward_with_memory_does_not_pass_for_one_that_lags():
    class SmoothAnt(AntEnv):
        last = 0.0

        def control_cost(self, action):
            change, self.last = action - self.last, action
            return np.sum(change**2)

    with pytest.warns(SimulatorWarning, match="did not repeat"):
        build_model(Simulator.from_env(SmoothAnt))


@pytest.mark.parametrize("n", [2, 300])
def test_divergence_is_a_silent_breakdown(n, two_threads, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    model, prior = build_model(mujoco_simulator("HalfCheetah-v5", {"gear_bthigh": around(120.0)}))
    params, rng = np.array([[1e14, 120.0]]), np.random.default_rng(0)
    starts = model.reset(params, rng.standard_normal((1, n)))
    states, rewards, terminated = model.step(starts, np.ones((6, 1)), params)
    assert np.isnan(states[:, ::2]).all() and np.isnan(rewards[::2]).all() and not terminated.any()
    assert np.isfinite(states[:, 1::2]).all()

    broken, sound = model.episodes(RandomPolicy(model.action_space), params, 5, rng)
    assert np.isnan(broken.rewards).tolist() == [True] and np.isfinite(sound.rewards).sum() == 5
    env = sampling_env(model, prior, lambda n, rng: params[:, :1], 5)
    env.reset(seed=0)
    assert np.isnan(env.step(np.ones(6))[1])

    assert capfd.readouterr() == ("", "") and not list(tmp_path.iterdir())
    assert mujoco.get_mju_user_warning() is None  # the real env may still warn


def test_hoppers_masses_are_found():
    simulator = mujoco_task("Hopper-v5", "mass")
    env, truth = hidden(simulator, 7)
    assert ABCThompson(simulator=simulator, seed=0).learn(env, 60).posterior.mean() == pytest.approx(
        truth, rel=0.02
    )


def test_the_inverted_pendulum_is_balanced():
    simulator = mujoco_task("InvertedPendulum-v5", "mass")
    env, _ = hidden(simulator, 7)
    assert episode_return(ABCThompson(simulator=simulator, seed=0).learn(env, 40), env, 0) == 1000


@pytest.mark.parametrize("task", ["Walker2d", "Ant"])
def test_a_fast_fall_is_not_taken_for_a_goal(task):
    problem = ABCThompson(simulator=robot(task)).problem
    found = payoffs(problem, problem.prior.median[:, None])
    assert found.perilous and not found.winnable
    assert (ILQRPlanner().cost(problem) is None) == (task == "Ant")  # whose iteration would take seconds
