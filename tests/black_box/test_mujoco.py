"""MuJoCo envs as simulators."""

import subprocess
import sys

import numba
import numpy as np
import pytest

pytest.importorskip("mujoco")

from abc_agents import ABCThompson
from abc_agents.cli import episode_return
from abc_agents.simulation.model import build_model
from abc_envs.mujoco_physics import make_mujoco, mujoco_physics, mujoco_simulator
from abc_envs.prior import around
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
