"""Slow simulations give the same result here, on local workers and on a Dask cluster."""

import os

import joblib
import numba
import numpy as np
import pytest
from gymnasium.spaces import Box

from abc_agents import Simulator
from abc_agents.planning import PolicySearchPlanner
from abc_agents.planning.policy_search import episodes, planner
from abc_agents.simulation import workers
from abc_agents.simulation.model import build_model
from abc_agents.simulation.policy import RandomPolicy
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rollout import play, returns
from benchmarks.black_box.coverage import fitted
from benchmarks.black_box.tasks import CART_PRIOR, Cart, SealedCart


@pytest.fixture(autouse=True)
def send_any_work(monkeypatch):
    monkeypatch.setattr(workers, "_WORTH_SENDING", 0.0)


def witnessed_cart(folder, crash):
    """A factory that notes each process that calls it. With `crash`, one worker dies on its tenth call."""
    parent = os.getpid()

    def make_env(**params):
        if os.getpid() != parent:
            with (folder / f"{os.getpid()}.calls").open("a") as calls:
                calls.write(".")
                if crash and calls.tell() == 10:
                    try:
                        (folder / "crashed").touch(exist_ok=False)
                    except FileExistsError:
                        return SealedCart(**params)
                    os._exit(1)
        return SealedCart(**params)

    return make_env


def test_workers_give_the_same_posterior(tmp_path):
    alone, _ = fitted(SealedCart, 0)
    shared, _ = fitted(witnessed_cart(tmp_path, crash=False), 0, n_jobs=2)
    np.testing.assert_array_equal(shared.posterior.particles.values, alone.posterior.particles.values)
    assert list(tmp_path.glob("*.calls"))


@pytest.mark.parametrize("backend", ["loky", "threading", "multiprocessing"])
def test_workers_give_the_same_steps_and_episodes(backend):
    def results(n_jobs):
        simulator = Simulator.from_env(lambda **params: Cart(gusts=0.3, **params))
        (model, prior), rng = build_model(simulator, CART_PRIOR, n_jobs), np.random.default_rng(0)
        params, noise = prior.sample(7, rng), rng.standard_normal((5, 1, 21))
        outcome = model.rollout(model.reset(params, noise[0]), rng.random((5, 1, 3)), params, noise)
        return np.r_[
            np.ravel(outcome.states),
            returns(play(model, RandomPolicy(Cart.action_space), params, 9, rng), params.shape[1], 1),
        ]

    with joblib.parallel_config(backend=backend):
        np.testing.assert_array_equal(results(2), results(1))


@pytest.mark.filterwarnings("ignore::abc_envs.compiled.SlowSimulatorWarning")
def test_a_plain_python_simulator_goes_to_workers_and_gives_the_same_steps(tmp_path):
    def step(state, action, p, noise):
        (tmp_path / str(os.getpid())).touch()
        return (state[0] + p.push * action[0] + noise[0],), 1 / float(state[0]), state[0] > 2

    spaces = {"observation_space": Box(-9, 9, (1,)), "action_space": Cart.action_space}
    simulator = Simulator(step, lambda p, noise: (1.0,), prior=CART_PRIOR, noise=1, **spaces)

    def results(n_jobs):
        (model, prior), rng = build_model(simulator, n_jobs=n_jobs), np.random.default_rng(0)
        arguments = rng.random((5, 1, 3)), prior.sample(7, rng), rng.standard_normal((5, 1, 21))
        return np.vstack(model.rollout(np.array([[1.0, 0.0, -1.0]]), *arguments))

    alone = results(1)
    assert len(list(tmp_path.iterdir())) == 1 and np.isnan(alone[0, 1::3]).all()
    np.testing.assert_array_equal(results(2), alone)
    assert len(list(tmp_path.iterdir())) > 1


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_workers_find_the_same_law(backend, monkeypatch):
    monkeypatch.setattr(planner, "_LONG_SECONDS", 0.0)
    monkeypatch.setattr(episodes, "_WORTH_A_WORKER", 1e-9)
    sent, send = [], workers._timed_by_workers
    monkeypatch.setattr(workers, "_timed_by_workers", lambda calls, n: sent.append(calls) or send(calls, n))

    def gains(n_jobs):
        (model, prior), rng = (
            build_model(Simulator.from_env(Cart), CART_PRIOR, n_jobs),
            np.random.default_rng(0),
        )
        return PolicySearchPlanner().plan(Problem(model, prior, 10), prior.sample(3, rng), rng, 2000).gains

    with joblib.parallel_config(backend=backend):
        alone = gains(1)
        assert alone.any() and not sent
        np.testing.assert_array_equal(gains(2), alone)
    assert any(call.func is episodes._play for calls in sent for call in calls)


def test_long_work_takes_all_cores_unless_the_user_chose(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 6)
    assert [workers.jobs_for_long_work(n_jobs) for n_jobs in (None, 1, 3)] == [6, 1, 3]
    for n_jobs in 1, 2:
        with joblib.parallel_config(n_jobs=n_jobs):
            assert workers.jobs_for_long_work(None) == n_jobs


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_posterior(tmp_path):
    distributed = pytest.importorskip("distributed")
    expected = fitted(SealedCart, 0)[0].posterior.particles.values
    agent, _ = fitted(witnessed_cart(tmp_path, crash=True), 0)
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},  # its health endpoint
            local_directory=tmp_path,
        ) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        values = agent.posterior.particles.values
    np.testing.assert_array_equal(values, expected)
    assert (tmp_path / "crashed").exists() and len(list(tmp_path.glob("*.calls"))) >= 2
