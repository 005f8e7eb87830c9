"""One trial of a regime, and what is measured on it."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from abc_agents import ABCThompson, PosteriorWarning
from abc_agents.inference import TemperedSMC
from abc_agents.inference.coordinates import Coordinates
from abc_envs import Simulator
from abc_envs.prior import Prior
from benchmarks.recording import timed

LEVEL = 0.9


class Trial(NamedTuple):
    """Logs to fit, and one to forecast. Each is the arguments of `observe`.

    Attributes:
        future: The readings that `test` leaves out, and NaN elsewhere.
        exact: Gives draws from the exact posterior, by name, where that is known.
    """

    simulator: Simulator
    truth: dict[str, float]
    logs: Sequence[tuple[Any, ...]]
    test: tuple[Any, ...]
    future: np.ndarray
    exact: Callable[[], dict[str, np.ndarray]] | None = None
    from_reset: bool = False


def drawn(simulator: Simulator, rng: np.random.Generator) -> dict[str, float]:
    prior = simulator.prior
    return dict(zip(prior.unknown, prior.sample(1, rng)[prior.unknown_rows, 0].tolist(), strict=True))


def hide(readings: np.ndarray, known: int, channels: Any = slice(None)) -> tuple[np.ndarray, np.ndarray]:
    """The readings without some channels' from row `known` on, and those."""
    shown, future = np.array(readings, float), np.full(readings.shape, np.nan)
    future[known:, channels], shown[known:, channels] = shown[known:, channels], np.nan
    return shown, future


@dataclass
class _Exact:
    """A `Target` whose likelihood is written out, as a function of the parameters by name."""

    coordinates: Coordinates
    function: Callable[..., np.ndarray]
    cost: float = 1.0

    def __post_init__(self) -> None:
        self.low, self.high = self.coordinates.low, self.coordinates.high
        self.draw_prior, self.log_prior = self.coordinates.sample, self.coordinates.log_prior

    def log_likelihood(self, points: np.ndarray) -> np.ndarray:
        return self.function(**self.coordinates.prior.by_name(self.coordinates.params(points)))


def exact_draws(prior: dict[str, Any], log_likelihood: Callable[..., np.ndarray]) -> dict[str, np.ndarray]:
    target: Any = _Exact(coordinates := Coordinates(Prior(prior)), log_likelihood)
    draws = TemperedSMC().sample(target, 400, 80_000, np.random.default_rng(0))
    return coordinates.prior.by_name(coordinates.params(draws.points))


def score(trial: Trial, seed: int, with_exact: bool) -> dict[str, Any]:
    agent = ABCThompson(simulator=trial.simulator, seed=seed)
    for log in trial.logs:
        agent.observe(*log, from_reset=trial.from_reset)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PosteriorWarning)
        posterior, seconds = timed(lambda: agent.posterior)
    intervals, real = posterior.interval(LEVEL), ~np.isnan(trial.future)
    low, high = (edge[real] for edge in agent.forecast(*trial.test).interval(LEVEL))
    ratios = []
    if with_exact and trial.exact:
        exact = trial.exact()
        widths = {
            name: np.ptp(np.quantile(exact[name], [0.5 - LEVEL / 2, 0.5 + LEVEL / 2])) for name in trial.truth
        }
        ratios = [float(np.ptp(intervals[name]) / width) for name, width in widths.items() if width]
    return {
        "covered": [
            bool(intervals[name][0] <= value <= intervals[name][1]) for name, value in trial.truth.items()
        ],
        "ratios": ratios,
        "misfit": posterior.misfit,
        "unsure": bool(posterior.particles.warnings) and not posterior.misfit,
        "band": float(np.mean((low <= trial.future[real]) & (trial.future[real] <= high))),
        "seconds": seconds,
    }
