"""The peer of `epidemic.py`, which runs this file in an environment of its own and talks JSON with it."""

import json
import sys
import time
from typing import Any

import numpy as np
from particles import distributions, mcmc, state_space_models

CASES, LOCKDOWNS, ITERATIONS, SEED = json.load(sys.stdin)
POPULATION, PARTICLES = 1000, 200


class Day(distributions.ProbDist):
    """The susceptible, the infected and the newly infected, a day after some states."""

    dim = 3

    def __init__(self, before: np.ndarray, contact: float, recovery: float) -> None:
        self.before, self.contact, self.recovery = before, contact, recovery

    def rvs(self, size: int) -> np.ndarray:
        susceptible, infected = self.before[:, 0], self.before[:, 1]
        chance = -np.expm1(-self.contact * infected / POPULATION)
        new = np.random.binomial(susceptible, chance, size)  # noqa: NPY002 (the package's own generator)
        recovered = np.random.binomial(infected, self.recovery, size)  # noqa: NPY002
        return np.column_stack([susceptible - new, infected + new - recovered, new])


class Outbreak(state_space_models.StateSpaceModel):
    """It is told the density of a reading, which the agent is not."""

    def PX0(self) -> Any:
        return self.PX(0, np.array([[POPULATION - 10, 10]]))

    def PX(self, t: int, xp: np.ndarray) -> Any:
        return Day(xp, self.contact * (1 - 0.6 * LOCKDOWNS[t]), self.recovery)

    def PY(self, t: int, xp: np.ndarray, x: np.ndarray) -> Any:
        return distributions.Binomial(x[:, 2], 0.5)


def run(iterations: int) -> list[list[float]]:
    prior = {"contact": distributions.Uniform(0.2, 0.6), "recovery": distributions.Uniform(0.05, 0.25)}
    sampler = mcmc.PMMH(
        ssm_cls=Outbreak,
        prior=distributions.StructDist(prior),
        data=CASES,
        Nx=PARTICLES,
        niter=iterations,
        theta0=np.array([(0.4, 0.15)], [(name, float) for name in prior]),
        rw_cov=np.diag([0.03, 0.015]) ** 2,
    )
    sampler.run()
    return [[float(row[name]) for name in prior] for row in sampler.chain.theta]


np.random.seed(SEED)  # noqa: NPY002
run(3)  # which compiles its resampling
began = time.process_time()
print(json.dumps([run(ITERATIONS), time.process_time() - began]))
