"""The bundled models against Gymnasium's own envs, step for step."""

import numpy as np
import pytest

from abc_envs import MODELS
from abc_envs.compiled import Batch
from abc_envs.hidden import make_with_physics, usual_physics
from abc_envs.spaces import random_actions, to_env_actions

TASKS = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"]


@pytest.mark.parametrize("task", TASKS)
def test_steps_match_gymnasium_under_the_prior(task):
    simulator, rng = MODELS[task], np.random.default_rng(0)
    batch, prior, endings = Batch(simulator), simulator.prior, 0
    for seed, params in enumerate(prior.sample(8, rng).T):
        env = make_with_physics(task, {name: params[prior.names.index(name)] for name in prior.unknown})
        env.reset(seed=seed)
        for _ in range(400):
            state = np.array(env.unwrapped.state, dtype=float)[:, None]
            # Pushing along the last velocity reaches walls, speed limits and goals.
            action = np.sort(random_actions(env.action_space, 4, rng))[:, [-1 if state[-1, 0] > 0 else 0]]
            observation, reward, terminated, _, _ = env.step(to_env_actions(env.action_space, action)[0])
            ours = batch.step(state, action, params[:, None])
            np.testing.assert_allclose(
                batch.observe(ours.states, params[:, None])[:, 0], observation, 1e-5, 1e-6
            )
            assert ours.rewards[0] == pytest.approx(reward, abs=1e-5)
            assert ours.terminated[0] == terminated
            if terminated:
                endings += 1
                env.reset()
    assert endings or task == "Pendulum-v1"


@pytest.mark.parametrize("task", TASKS)
def test_spaces_starts_and_constants_match_gymnasium(task):
    simulator, env = MODELS[task], make_with_physics(task, {})
    assert (simulator.observation_space, simulator.action_space) == (env.observation_space, env.action_space)
    for name, median in zip(simulator.prior, simulator.prior.median, strict=True):
        assert getattr(env.unwrapped, name) == pytest.approx(median)
    for name, usual in usual_physics(task).items():
        assert simulator.prior[name].support() == pytest.approx((usual / 2, usual * 2))

    theirs = np.array([(env.reset(seed=seed), env.unwrapped.state)[1] for seed in range(2000)]).T
    noise = np.random.default_rng(0).standard_normal((simulator.noise, 2000))
    ours = Batch(simulator).reset(simulator.prior.median[:, None], noise)
    gap = np.abs(np.sort(ours) - np.sort(theirs)).max(axis=1)
    assert (gap <= 0.06 * np.ptp(theirs, axis=1)).all()


def test_cartpole_works_out_total_mass_afresh():
    simulator = MODELS["CartPole-v1"]
    (_, velocity, _, spin), _, _ = simulator.step(
        (0.0,) * 4, 1, simulator.params(masscart=2, masspole=0.3, length=0.8), ()
    )
    spin_rate = -(10 / 2.3) / (0.8 * (4 / 3 - 0.3 / 2.3))
    assert (velocity, spin) == pytest.approx((0.02 * (10 - 0.24 * spin_rate) / 2.3, 0.02 * spin_rate))
