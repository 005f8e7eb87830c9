"""What the suite runs: its parts, their tasks, and each contender's cap on steps."""

from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.suite.contenders import CONTENDERS, applies
from benchmarks.suite.scoring import checkpoints
from benchmarks.suite.tasks import BANDIT, NO_VELOCITY, POMDP, System
from benchmarks.suite.zoo_settings import tuned_budget

THRESHOLDS = {"CartPole-v1": 475, "Acrobot-v1": -100, "MountainCar-v0": -110, "Pendulum-v1": -200}

Caps = dict[str, dict[str, int]]
"""The most steps for each task and contender. A contender that takes no steps has 0."""

_REFERENCES = {"plan-default": 0, "plan-true": 0, "random": 0}
_OURS = {"abc": 1000, "bcr": 20_000}


def _classic(ppo: int, **others: int) -> dict[str, int]:
    return {"ppo": ppo, **others, "ppo-default": ppo, "ppo-randomised": ppo} | _OURS | _REFERENCES


# A baseline's cap is about what it needs to reach its threshold on the default physics, or more.
CURVES: dict[str, Caps] = {
    "gymnasium": {
        "CartPole-v1": _classic(32_768, dqn=32_768),
        "Acrobot-v1": _classic(65_536, dqn=30_000),
        "MountainCar-v0": _classic(450_000, dqn=100_000),
        "MountainCarContinuous-v0": _classic(5000, sac=5000),
        "Pendulum-v1": _classic(49_152, sac=4000),
    },
    "sigmoid": {
        POMDP: {"ppo": 50_000, "sac": 2000, "recurrent-ppo": 2000} | _OURS | _REFERENCES,
        BANDIT: {"ppo": 20_000, "dqn": 20_000, "bcr": 20_000, "random": 0},
    },
    "novel": {task: {"recurrent-ppo": 16_384} | _OURS | _REFERENCES for task in NO_VELOCITY},
    "paper": {
        f"abc_envs/{name}-v0": {"ppo": 20_000, "dqn": 20_000} | _OURS | _REFERENCES
        for name in ("Acrobot", "CartPole", "MountainCar", "Pendulum", "PuddleWorld")
    },
}

SEEDS = 5
PARTS = ("threshold", "cold", *CURVES)


class Job(NamedTuple):
    """One run. A results file holds at most one row for each."""

    part: str
    task: str
    contender: str
    seed: int
    cap: int

    @property
    def to_threshold(self) -> bool:
        """Whether this run stops at a threshold, on the default physics and in a process of its own."""
        return self.part in ("threshold", "cold")

    @property
    def system(self) -> System:
        return System(self.task, self.seed, hidden=not self.to_threshold)

    @property
    def episodes(self) -> int:
        """How many episodes make a score. The sigmoid envs' are long, and much alike."""
        return 20 if self.to_threshold else 2 if self.task in (POMDP, BANDIT) else 10

    @property
    def marks(self) -> list[int]:
        """The step counts at which to score."""
        contender = CONTENDERS[self.contender]
        if not contender.learns:
            return [self.cap]
        if contender.algorithm and self.to_threshold:
            # A baseline can hover just under its threshold, and long gaps would miss it crossing.
            return sorted({*checkpoints(1000, self.cap, 20), *range(40_000, self.cap, 4000)})
        if contender.algorithm:
            return checkpoints(300, self.cap, 3)
        first = 10 if self.contender == "abc" else 100
        if self.to_threshold:
            rounded = (first * digit * 10**power for power in range(6) for digit in (1, 2, 5))
            return [mark for mark in rounded if mark < self.cap] + [self.cap]
        return checkpoints(first, self.cap, 2)


def caps_of(part: str) -> Caps:
    """A part's tasks, contenders and caps."""
    if part in CURVES:
        return CURVES[part]
    if part == "cold":
        return {task: {"abc": _OURS["abc"]} for task in THRESHOLDS}
    ours = _OURS | {"bcr": 100_000}
    return {
        task: ours | {name: cap for name in ("ppo", "dqn", "sac") if (cap := tuned_budget(name, task))}
        for task in THRESHOLDS
    }


def suite_jobs(parts: Sequence[str] = PARTS, seeds: int = SEEDS) -> list[Job]:
    """The runs of these parts. Compiling does not depend on the seed, so "cold" takes only one."""
    return [
        Job(part, task, name, seed, cap)
        for part in parts
        for task, caps in caps_of(part).items()
        for name, cap in caps.items()
        for seed in range(1 if part == "cold" else seeds)
    ]


def quick_jobs(seeds: int) -> list[Job]:
    """A few minutes of the suite: two thresholds, and the task where inference matters most."""
    chosen = {
        ("threshold", "CartPole-v1"): ("abc", "ppo", "dqn"),
        ("threshold", "Pendulum-v1"): ("abc", "ppo"),
        ("gymnasium", "Pendulum-v1"): ("abc", "bcr", "ppo", *_REFERENCES),
    }
    return [job for job in suite_jobs(PARTS, seeds) if job.contender in chosen.get(job[:2], ())]


def custom_jobs(tasks: Sequence[str], names: Sequence[str] | None, seeds: int) -> list[Job]:
    """Runs on any envs, for the contenders that apply. By default, RecurrentPPO needs hidden state."""
    caps = dict.fromkeys(CONTENDERS, 20_000) | _OURS | _REFERENCES
    return [
        Job("custom", task, name, seed, caps[name])
        for task in tasks
        for name in names or CONTENDERS
        if applies(name, System(task))
        and (names or name != "recurrent-ppo" or System(task).partially_observed)
        for seed in range(seeds)
    ]
