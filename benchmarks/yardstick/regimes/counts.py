"""Regimes whose noise comes in lumps."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from scipy import stats

from abc_envs import Simulator, SimulatorEnv
from abc_envs.scalar import binomial, poisson, uniform
from benchmarks.yardstick.families.family import between
from benchmarks.yardstick.regimes.trial import Trial, drawn, hide

POPULATION, SEEN_SHARE, MOST_ANIMALS, AHEAD = 1000.0, 0.5, 60, 20
_COUNT = between(0.0, np.inf)


def _shop(state: Any, order: int, p: Any, noise: Any) -> Any:
    """Demand beyond the stock is lost, and is never seen."""
    return (max(state[0] + order - poisson(noise[0], p.demand), 0.0),), 0.0, False


def _colony(state: Any, action: int, p: Any, noise: Any) -> Any:
    """Animals arrive, more so while they are fed, and die. A survey sees half of them."""
    alive = binomial(noise[0], state[0], p.survival) + poisson(noise[1], p.arrivals * (1.0 + action))
    return (alive, binomial(noise[2], alive, SEEN_SHARE)), 0.0, False


def _outbreak(state: Any, lockdown: int, p: Any, noise: Any) -> Any:
    """Half of the new infections are reported."""
    susceptible, infected, _ = state
    new = binomial(
        noise[0], susceptible, 1.0 - math.exp(-p.contact * (1.0 - 0.6 * lockdown) * infected / POPULATION)
    )
    infected += new - binomial(noise[1], infected, p.recovery)
    return (susceptible - new, infected, binomial(noise[2], new, SEEN_SHARE)), 0.0, False


def _cooler(state: Any, action: Any, p: Any, noise: Any) -> Any:
    """A hidden load comes and goes."""
    temperature, loaded = state
    loaded = 1.0 - loaded if uniform(noise[0], 0.0, 1.0) < p.switching else loaded
    return (temperature + p.rate * (p.load * loaded - 2.0 * action[0] - temperature), loaded), 0.0, False


@cache
def simulator_of(kind: str) -> Simulator:
    if kind == "shop":
        prior: dict[str, Any] = {"demand": stats.uniform(2, 8)}
        return Simulator(
            _shop,
            lambda p, _: (0.0,),
            noise=1,
            prior=prior,
            observation_space=_COUNT,
            action_space=Discrete(16),
        )
    shared: dict[str, Any] = {"observation_space": _COUNT, "action_space": Discrete(2), "noise": 3}
    if kind == "colony":
        prior = {"survival": stats.uniform(0.5, 0.35), "arrivals": stats.loguniform(0.3, 2)}
        return Simulator(
            _colony, lambda p, _: (0.0, 0.0), observe=lambda x, p: (x[1],), prior=prior, **shared
        )
    if kind == "outbreak":
        prior = {"contact": stats.uniform(0.2, 0.4), "recovery": stats.uniform(0.05, 0.2)}
        return Simulator(
            _outbreak,
            lambda p, _: (POPULATION - 10, 10.0, 0.0),
            observe=lambda x, p: (x[2],),
            prior=prior,
            **shared,
        )
    prior = {
        "rate": stats.loguniform(0.1, 0.5),
        "load": stats.uniform(2, 4),
        "switching": stats.loguniform(0.03, 0.2),
    }
    shared = {"observation_space": between(-np.inf, np.inf), "action_space": between(0.0, 1.0), "noise": 1}
    return Simulator(_cooler, lambda p, _: (0.0, 0.0), observe=lambda x, p: (x[0],), prior=prior, **shared)


def recorded(
    kind: str, seed: int, skipped: int, rows: int, known: int, choose: Callable[..., Any], noise: float = 0.0
) -> Trial:
    """`choose(time, reading, rng)` acts. It sees no reading in what is forecast."""
    simulator, rng = simulator_of(kind), np.random.default_rng(seed)
    truth: Any = drawn(simulator, rng)
    env = SimulatorEnv(simulator, sensor_noise=noise, **truth)

    def record(rows: int, blind_from: int) -> tuple[np.ndarray, np.ndarray]:
        readings, actions = [env.reset(seed=int(rng.integers(2**31)))[0]], []
        for time in range(skipped + rows - 1):
            actions.append(choose(time, readings[-1] * (time < skipped + blind_from), rng))
            readings.append(env.step(actions[-1])[0])
        return np.array(readings[skipped:]), np.array(actions[skipped:])

    log, (readings, actions) = record(rows, rows), record(known + AHEAD, known)
    shown, future = hide(readings, known)
    return Trial(simulator, truth, [log], (shown, actions), future, from_reset=not skipped)


def _on_a_grid(trial: Trial, marks: int, log_likelihood: Callable[..., np.ndarray]) -> Trial:
    def exact() -> dict[str, np.ndarray]:
        prior, rng = trial.simulator.prior, np.random.default_rng(0)
        cells = np.indices([marks] * len(prior)).reshape(len(prior), -1)
        fits = log_likelihood(*prior.quantiles((cells + 0.5) / marks))
        weights = np.exp(fits - fits.max())
        chosen = cells[:, rng.choice(len(fits), 4000, p=weights / weights.sum())]
        return prior.by_name(prior.quantiles((chosen + rng.random(chosen.shape)) / marks))

    return trial._replace(exact=exact)


def censored_demand(seed: int) -> Trial:
    level = 3 + seed % 9
    trial = recorded("shop", seed, 5, 200, 10, lambda time, stock, rng: int(max(level - stock[0], 0)))
    stock, orders = trial.logs[0]
    sold, out = stock[:-1] + orders[:, None] - stock[1:], stock[1:] == 0

    def log_likelihood(demand: np.ndarray) -> np.ndarray:
        return np.where(out, stats.poisson.logsf(sold - 1, demand), stats.poisson.logpmf(sold, demand)).sum(
            axis=0
        )

    return _on_a_grid(trial, 400, log_likelihood)


def small_population(seed: int) -> Trial:
    trial = recorded("colony", seed, 30, 100, 20, lambda time, seen, rng: time // 15 % 2)
    (seen, fed), sizes = trial.logs[0], np.arange(MOST_ANIMALS)

    def log_likelihood(survival: np.ndarray, arrivals: np.ndarray) -> np.ndarray:
        """By the forward algorithm, from a flat belief."""
        surviving = stats.binom.pmf(sizes, sizes[:, None], survival[:, None, None])
        steps = [
            surviving @ stats.poisson.pmf(sizes - sizes[:, None], k * arrivals[:, None, None]) for k in (1, 2)
        ]
        belief, total = np.tile(stats.binom.pmf(seen[0, 0], sizes, SEEN_SHARE), (len(survival), 1, 1)), 0.0
        for count, action in zip(seen[1:, 0], fed, strict=True):
            belief = belief @ steps[action] * stats.binom.pmf(count, sizes, SEEN_SHARE)
            total, belief = total + np.log(chance := belief.sum(axis=2, keepdims=True)), belief / chance
        return np.ravel(total)

    return _on_a_grid(trial, 30, log_likelihood)


def epidemic(seed: int) -> Trial:
    """Every other log begins in mid-outbreak."""
    return recorded(
        "outbreak", seed, 10 * (seed % 2), 80, 20, lambda time, cases, rng: int(time // 10 % 3 == 2)
    )


def hidden_mode(seed: int) -> Trial:
    return recorded("cooler", seed, 20, 120, 20, lambda time, seen, rng: [time // 12 % 3 / 2], noise=0.1)
