"""Grows the default pool: new levers are bred from those the critic believes in, and hopeless ones retire."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from abc_agents.bandit.belief import Belief
from abc_agents.bandit.breeding import offspring, random_weights
from abc_agents.bandit.critic import Critic
from abc_agents.bandit.linear_pool import CAPACITY, LinearPool

_PATIENCE = 40  # births without a new leader, after which they come half as often
_RANDOM_BIRTHS = 12  # births after which half are bred, and half still drawn at random
_LEAST_RANDOM = 0.05  # their share however many were born, so that a line can still be escaped
# Several parents cancel each other's luck, and one alone keeps what sets it apart. So both are tried.
_PARENTS, _SEVERAL = 4, 0.6
_VARIETY = 1.5  # parents are chosen as levers are, by draws from the belief, but this much wider
_BIRTH_RATE = 0.9  # the share of pulls that go to new levers at first
_INFORMED_BIRTH_RATE = 0.3  # a simulator has already sifted more random levers than the real env could
_CLOSING = 0.4  # the last share of the budget goes more and more to telling the best apart, and using them
_FEW_ACTIONS = 8  # among many more, a random function of the observation is a far worse bet than a constant
_CLEAR = 1 / 3  # where levers make less of a score's deviation, new ones would crowd out the old by luck


@dataclass
class Growth:
    """Decides when a pull goes to a new lever, and makes that lever.

    Attributes:
        births: How many levers were added.
        leader: The lever that was believed best at the last birth.
        failures: The births since the lead last changed.
    """

    births: int = 0
    leader: int = -1
    failures: int = 0

    def propose(
        self, pool: LinearPool, critic: Critic, left: float, busy: Collection[int], rng: np.random.Generator
    ) -> int | None:
        """Perhaps put a new lever in the pool, and return its index.

        Args:
            left: The share of the budget that remains.
            busy: Levers that other envs are playing, which must stay as they are.
        """
        if rng.random() >= self._chance(pool, critic, left):
            return None
        if pool.constants and not pool.standardisation()[1].any():
            return None  # with nothing to react to, every policy is one of the constants
        belief = critic.belief()
        if (lever := _vacancy(pool, belief, busy, rng)) is None:
            return None

        seen = self.births + len(pool.weights) * critic.informed
        if belief is None or rng.random() < max(_LEAST_RANDOM, _RANDOM_BIRTHS / (_RANDOM_BIRTHS + seen)):
            parent, weights = None, random_weights(pool, rng)
        else:
            luck = rng.standard_normal((_PARENTS if rng.random() < _SEVERAL else 1, len(pool)))
            proven = np.where(critic.judged, belief.mean, -np.inf)
            parents = (proven + _VARIETY * belief.own * luck).argmax(axis=1).tolist()
            parent, weights = parents[0], offspring(pool, parents, rng)
            leader = int(belief.mean.argmax())
            self.leader, self.failures = leader, (self.failures + 1 if leader == self.leader else 0)
        pool.install(lever, weights)
        critic.replace(lever, parent)
        self.births += 1
        return lever

    def _chance(self, pool: LinearPool, critic: Critic, left: float) -> float:
        counts = critic.scores.counts
        if not np.count_nonzero(counts):
            return 0.0
        if critic.clueless and counts.all():
            return 1.0
        time = min(1.0, left / _CLOSING) ** 2
        hope = 1 / (1 + (self.failures / _PATIENCE) ** 2)
        need = min(1.0, _FEW_ACTIONS / max(pool.constants, 1))
        clarity = min(1.0, math.sqrt(critic.reliability) / _CLEAR)
        return (_INFORMED_BIRTH_RATE if critic.informed else _BIRTH_RATE) * time * clarity * hope * need


def _vacancy(
    pool: LinearPool, belief: Belief | None, busy: Collection[int], rng: np.random.Generator
) -> int | None:
    """A new index if there is room, and otherwise the lever that there is least hope for."""
    if len(pool.weights) < CAPACITY:
        return len(pool)
    if belief is None:
        hope = rng.random(len(pool))
    else:
        hope = belief.mean + belief.own
        hope[belief.mean.argmax()] = np.inf
    hope[: pool.constants] = hope[list(busy)] = np.inf
    return int(hope.argmin()) if hope.min() < np.inf else None
