"""Regret after 5,000 pulls of 300 arms with N(0, 1) means and unit noise."""

from typing import Any

import numpy as np

from abc_agents import BCRActorCritic, GaussianCritic
from benchmarks.bandit.common import GaussianArms, Recorded, estimate, parser
from benchmarks.recording import report

ARMS, PULLS = 300, 5000


def regret(seed: int, shift: float = 0.0, scale: float = 1.0, **settings: Any) -> float:
    """In the units of the arms before the shift and the scale."""
    means = np.random.default_rng(seed).standard_normal(ARMS)
    env = Recorded(GaussianArms(means, shift, scale))
    BCRActorCritic(seed=seed, **settings).learn(env, PULLS)
    return float((means.max() - means[env.actions]).sum())


def main() -> None:
    runs = parser(__doc__, runs=60).parse_args().runs
    players: dict[str, dict[str, Any]] = {
        "default": {},
        "default, rewards + 100": {"shift": 100.0},
        "default, rewards x 1000": {"scale": 1000.0},
        "Thompson sampling, told the prior and the noise": {
            "critic": GaussianCritic(1.0),
            "temperature": 1,
            "pull": 1,
        },
    }
    results = {
        name: estimate([regret(seed, **kwargs) for seed in range(runs)]) for name, kwargs in players.items()
    }
    report("bandit_arms", {"runs": runs, **results})


if __name__ == "__main__":
    main()
