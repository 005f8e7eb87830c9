"""With the real physics drawn from the prior: 100 real steps against the same planner told the truth."""

import numpy as np

from abc_agents import ABCThompson
from abc_envs import MODELS
from abc_envs.hidden import make_with_physics
from benchmarks.control.returns import TASKS, mean_return
from benchmarks.recording import report

DRAWS, STARTS = 50, 10


def pair(task: str, seed: int) -> tuple[float, float, bool]:
    """The learner's return, the informed planner's, and whether a misfit was (falsely) reported."""
    prior = MODELS[task].prior
    drawn = prior.sample(1, np.random.default_rng([seed, 1]))[prior.unknown_rows, 0]
    truth = dict(zip(prior.unknown, drawn.tolist(), strict=True))
    env = make_with_physics(task, truth)
    learner, informed = ABCThompson(seed=seed).learn(env, 100), ABCThompson(env, prior=truth, seed=seed)
    return mean_return(learner, env, STARTS), mean_return(informed, env, STARTS), learner.posterior.misfit


def main() -> None:
    results = {}
    for task in TASKS:
        learned, informed, alarms = np.mean([pair(task, seed) for seed in range(DRAWS)], axis=0)
        results[task] = {"learned": learned, "told": informed, "ratio": learned / informed, "misfits": alarms}
    report("control_hidden_physics", results)


if __name__ == "__main__":
    main()
