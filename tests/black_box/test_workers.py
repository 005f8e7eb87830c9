"""Slow simulations give the same result here, on local workers and on a Dask cluster."""

import os

import joblib
import numpy as np
import pytest

from abc_agents import Simulator
from abc_agents.simulation import workers
from abc_agents.simulation.model import build_model
from abc_agents.simulation.policy import RandomPolicy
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
