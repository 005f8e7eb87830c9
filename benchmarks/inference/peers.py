"""Four CartPole parameters from 10 random episodes: the default posterior, least squares, pyABC and sbi.

pyABC and least squares replay each recorded step through Gymnasium's own vector env. sbi gets
BayesSim's statistics of simulated episodes. Each samples about 5,000 models.
"""

import argparse
import contextlib
import io
import logging
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyabc
import torch
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from sbi.inference import NPE
from sbi.utils import BoxUniform
from scipy import optimize

from abc_agents import ABCThompson
from abc_envs import MODELS
from abc_envs.hidden import set_classic_physics
from benchmarks.recording import report, timed

NAMES = [
    "gravity",
    "masspole",
    "length",
    "force_mag",
]  # with the cart's mass known, the data can tell all four
TRUTH = np.array([11.0, 0.15, 0.65, 8.0])
LOW, HIGH = np.log([MODELS["CartPole-v1"].prior[name].support() for name in NAMES]).T
EPISODES, SIMULATIONS = 10, 5000

Data = list[tuple[np.ndarray, np.ndarray]]


def with_physics(env: Any, values: np.ndarray) -> Any:
    set_classic_physics(env, dict(zip(NAMES, values.tolist(), strict=True)))
    return env


def gather(values: np.ndarray, noise: float, rng: np.random.Generator) -> Data:
    """Observations and actions of random episodes."""
    env = with_physics(CartPoleVectorEnv(EPISODES), values)
    seen, actions, lengths = [env.reset(seed=int(rng.integers(2**31)))[0]], [], np.zeros(EPISODES, dtype=int)
    while not lengths.all():
        actions.append(rng.integers(2, size=EPISODES))
        observations, _, terminated, truncated, _ = env.step(actions[-1])
        seen.append(observations)
        lengths[(terminated | truncated) & (lengths == 0)] = len(actions)
    noisy = np.array(seen) + noise * rng.standard_normal(np.shape(seen))
    return [(noisy[: n + 1, i], np.array(actions)[:n, i]) for i, n in enumerate(lengths)]


def transitions(data: Data) -> list[np.ndarray]:
    """Observations before, actions, and observations after."""
    return [np.concatenate(part) for part in zip(*((o[:-1], a, o[1:]) for o, a in data), strict=True)]


def replayer(data: Data) -> Callable[[np.ndarray], np.ndarray]:
    """From log parameters to one-step errors."""
    before, actions, after = transitions(data)
    env: Any = CartPoleVectorEnv(len(actions))

    def errors(logs: np.ndarray) -> np.ndarray:
        with_physics(env, np.exp(logs)).reset(seed=0)
        env.state = before.T.copy()
        env.step(actions)
        return (env.state.T - after).ravel()

    return errors


def ours(data: Data, noise: float, seed: int) -> np.ndarray:
    agent = ABCThompson(simulator="CartPole-v1", prior={"masscart": 1.0}, seed=seed)
    for observations, actions in data:
        agent.observe(observations, actions, terminated=True)
    return np.array([agent.posterior.mean()[name] for name in NAMES])


def least_squares(data: Data, noise: float, seed: int) -> np.ndarray:
    return np.exp(optimize.least_squares(replayer(data), (LOW + HIGH) / 2, bounds=(LOW, HIGH)).x)


def with_pyabc(data: Data, noise: float, seed: int) -> np.ndarray:
    errors = replayer(data)
    priors = {name: pyabc.RV("uniform", a, b - a) for name, a, b in zip(NAMES, LOW, HIGH, strict=True)}
    smc = pyabc.ABCSMC(
        lambda logs: {"error": np.sqrt(np.mean(errors(np.array([logs[name] for name in NAMES])) ** 2))},
        pyabc.Distribution(**priors),
        lambda simulated, observed: simulated["error"],
        population_size=100,
        sampler=pyabc.SingleCoreSampler(),
    )
    with tempfile.TemporaryDirectory() as folder:
        smc.new(f"sqlite:///{folder}/abc.db", {"error": 0.0})
        draws, weights = smc.run(max_total_nr_simulations=SIMULATIONS).get_distribution()
    return weights @ np.exp(draws[NAMES].to_numpy())


def bayes_sim_statistics(data: Data) -> np.ndarray:
    before, actions, after = transitions(data)
    change = after - before
    return np.r_[(2 * actions - 1) @ change / len(change), change.mean(axis=0), change.var(axis=0)]


def with_sbi(data: Data, noise: float, seed: int) -> np.ndarray:
    torch.manual_seed(seed)
    rng, prior = (
        np.random.default_rng(seed),
        BoxUniform(torch.tensor(LOW).float(), torch.tensor(HIGH).float()),
    )
    logs = prior.sample((SIMULATIONS,))
    statistics = np.array([bayes_sim_statistics(gather(np.exp(row), noise, rng)) for row in logs.numpy()])
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        method = NPE(prior, show_progress_bars=False)
        method.append_simulations(logs, torch.tensor(statistics).float()).train(max_num_epochs=100)
        observed = torch.tensor(bayes_sim_statistics(data)).float()
        return (
            method.build_posterior()
            .sample((1000,), x=observed, show_progress_bars=False)
            .exp()
            .mean(0)
            .numpy()
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=20)
    parser.add_argument("--slow-data-sets", type=int, default=3, help="how many of them pyABC and sbi get")
    args = parser.parse_args()
    logging.disable(logging.INFO)
    ours(gather(TRUTH, 0.01, np.random.default_rng(0)), 0.01, 0)  # compiles

    results = {}
    for noise in 0.0, 0.01:
        data_sets = [gather(TRUTH, noise, np.random.default_rng(seed)) for seed in range(args.data_sets)]
        for method in ours, least_squares, with_pyabc, with_sbi:
            chosen = data_sets if method in (ours, least_squares) else data_sets[: args.slow_data_sets]
            runs = [timed(partial(method, data, noise, seed)) for seed, data in enumerate(chosen)]
            results[f"{method.__name__.removeprefix('with_')}, sensor noise {noise}"] = {
                "data sets": len(runs),
                "mean error %": 100 * np.mean([np.abs(found / TRUTH - 1) for found, _ in runs]),
                "CPU s": np.mean([seconds for _, seconds in runs]),
            }
    report("inference_peers", results)


if __name__ == "__main__":
    main()
