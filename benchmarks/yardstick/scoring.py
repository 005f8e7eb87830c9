"""What is measured on one system, and how the measurements add up."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from abc_agents import ABCThompson, register
from benchmarks.recording import timed
from benchmarks.yardstick.fitting import fit, observed, posterior_errors
from benchmarks.yardstick.forecasting import forecast_error
from benchmarks.yardstick.generator import System
from benchmarks.yardstick.least_squares import least_squares
from benchmarks.yardstick.plant import Policy

Score = dict[str, Any]

LEVEL = 0.9
NEGLIGIBLE = (
    0.01  # of a channel's spread: smaller errors count as equal, or exact data would compare rounding
)
PLANNERS = ("grid", "feedback", "lqr", "ilqr", "search", "shooting")
EPISODES, EPISODE_STEPS = 2, 80


def score_inference(system: System, **settings: Any) -> Score:
    """Fit the system's logs with an agent of these settings, and with least squares."""
    problem, prior = system.problem, system.problem.simulator.prior
    agent, seconds = fit(problem, system.seed, **settings)
    intervals = agent.posterior.interval(LEVEL)
    mean, best = posterior_errors(problem, agent.posterior)
    rival = forecast_error(problem, least_squares(problem))
    return {
        "covered": [bool(intervals[n][0] <= value <= intervals[n][1]) for n, value in system.truth.items()],
        "widths": [float(np.ptp(intervals[n]) / np.ptp(prior[n].interval(LEVEL))) for n in system.truth],
        "misfit": bool(agent.posterior.misfit),
        "error": mean,
        "least_squares": rival,
        "ratio": max(mean, NEGLIGIBLE) / max(rival, NEGLIGIBLE),
        "best_ratio": None if best is None else max(best, NEGLIGIBLE) / max(rival, NEGLIGIBLE),
        "seconds": seconds,
    }


def score_returns(system: System, planners: Sequence[str] = PLANNERS) -> Score:
    """Play the real system with each planner, from the same logs, starts and noise.

    The ratio is the default's cost over the best named planner's. The shortfall is their difference, as a
    share of that planner's gain on doing nothing. The operator is who made the logs.
    """
    env_id = f"yardstick/{system.name}-{system.seed}-v0"
    if env_id not in gym.registry:  # the step limit tells the planners their horizon
        register(env_id, system.problem.simulator, max_episode_steps=EPISODE_STEPS)

    def mean_return(new_policy: Callable[[np.random.Generator], Policy]) -> float:
        streams = (np.random.default_rng([system.seed, episode]).spawn(2) for episode in range(EPISODES))
        logs = [system.plant.play(new_policy(own), EPISODE_STEPS, world)[0] for own, world in streams]
        return float(np.sum([np.asarray(log.rewards) for log in logs]) / EPISODES)

    def planned(planner: str) -> tuple[float, float]:
        agent = observed(env_id, system.problem.logs, planner=planner, seed=system.seed)
        return timed(lambda: mean_return(lambda _: _policy(agent)))

    default, seconds = planned("auto")
    named, refused = {}, {}
    for planner in planners:
        try:
            named[planner] = planned(planner)[0]
        except ValueError as error:  # how a planner says that it does not suit a system
            refused[planner] = str(error)
    winner = max(named, key=named.__getitem__)
    idle = mean_return(lambda _: lambda reading: _nothing(system.problem.simulator.action_space))
    return {
        "ratio": default / named[winner],
        "shortfall": (named[winner] - default) / max(named[winner] - idle, 1e-12),
        "default": default,
        "winner": winner,
        "named": named,
        "refused": refused,
        "operator": mean_return(system.plant.operator),
        "seconds": seconds,
    }


def _nothing(space: Any) -> Any:
    return int(space.start) if isinstance(space, gym.spaces.Discrete) else np.clip(0.0, space.low, space.high)


def _policy(agent: ABCThompson) -> Policy:
    memory = None

    def act(reading: np.ndarray) -> Any:
        nonlocal memory
        action, memory = agent.predict(reading, memory, np.array([memory is None]), deterministic=True)
        return action

    return act


def summarise(part: str, scores: Sequence[Score]) -> dict[str, Any]:
    """One row of a part's table. A score that has only a `failure` is counted, and left out of the rest."""
    done = [score for score in scores if "failure" not in score]
    row: dict[str, Any] = {"Systems": len(scores), "Failed": len(scores) - len(done)}
    if not done:
        return row

    def over(statistic: Callable[..., Any], key: str, factor: float = 1.0) -> float | None:
        values = [score[key] for score in done if score[key] is not None]
        return factor * float(statistic(np.hstack(values))) if values else None

    if part == "returns":
        row |= {"Median cost ratio": over(np.median, "ratio"), "Worst": over(np.max, "ratio")}
        row |= {
            "Median shortfall, %": over(np.median, "shortfall", 100),
            "Largest": over(np.max, "shortfall", 100),
        }
        row["Best named"] = Counter(score["winner"] for score in done).most_common(1)[0][0]
    else:
        if part == "right":
            row["Coverage, %"], row["±"] = coverage([score["covered"] for score in done])
        row["Width, %"] = over(np.median, "widths", 100)
        row["False misfits, %" if part == "right" else "Misfits caught, %"] = over(np.mean, "misfit", 100)
        row |= {"Median ratio": over(np.median, "ratio"), "Worst": over(np.max, "ratio")}
        row |= {"best() median": over(np.median, "best_ratio"), "best() worst": over(np.max, "best_ratio")}
    return row | {"Median CPU s": over(np.median, "seconds"), "Most": over(np.max, "seconds")}


def coverage(covered: Sequence[Sequence[bool]]) -> tuple[float, float | None]:
    """The percentage of intervals that hold the truth, and its standard error.

    One system's intervals tend to miss together, so the error treats systems as the independent units.
    """
    hits, counts = np.array([(sum(each), len(each)) for each in covered], dtype=float).T
    share, systems = hits.sum() / counts.sum(), len(counts)
    if systems == 1:
        return 100 * share, None
    variance = np.sum((hits - share * counts) ** 2) * systems / (systems - 1)
    return 100 * share, 100 * math.sqrt(variance) / counts.sum()
