"""How long a pull lasts, and how `pull="auto"` finds that out.

A whole episode is always a fair unit, but a budget may hold only a few, or the task may have none. A short
pull is fair only if its rewards have forgotten the levers before it. So pulls start as short as the budget
demands, and lengthen whenever the real steps show that they are too short. Where the budget holds about an
episode for each lever, the first steps are played as whole episodes, which then need not be thrown away.
"""

from array import array
from dataclasses import dataclass, field

import numpy as np

from abc_agents.real_env import Step

EPISODE = 0
"""The length of a pull that lasts one episode."""

SHORTEST_HOLD = 8
"""The shortest pull of more than one step that "auto" uses."""

_WATCHED_STEPS = 1 << 15  # after this many, only the end of an episode can change the length
_WATCHED_OBSERVATIONS = 128  # enough to compare their spread with their change in one step
_ECHO_PARTS = 4  # the first of so many parts of a pull still echoes the lever before, and is not scored

# The test for memory in the rewards.
_FIRST_TEST, _TEST_GROWTH = (
    32,
    1.5,
)  # steps; spaced so that the tests' cost is linear and false alarms are few
_ALARM, _CROWDED_ALARM = (
    3.0,
    4.5,
)  # standard deviations; a false alarm costs a crowded pool most of its budget
_LEAST_BLOCKS, _LEAST_CORRELATION = 16, 0.2  # fewer blocks show nothing, and a weaker memory does no harm
_SLOW = 25  # an observation's variance over that of its change in a step, where it takes tens of steps

# When pulls become episodes.
_PLENTY, _EARLY_PARTS = 20, 4  # episodes in the budget, of which under a quarter is spent, for a fixed pool
_ENOUGH, _SIZEABLE_PARTS = 10, 16  # episodes in the budget, if a pull would be a sixteenth of one anyway

# The lengths of shorter pulls.
_FIXED_POOL_PULLS, _GROWING_POOL_PULLS = 32, 256  # about the fewest that longer pulls must leave
_CROWDED_PULLS = 25  # with fewer of the shortest hold for each lever, pulls start as single steps
_AMPLE_PULLS, _LONGEST_START = 100, 64  # with more for each lever they start longer, up to so many steps

# The trial of a new length: a twentieth of the pulls, within so many per lever, and at most a quarter.
_TRIAL_SHARE, _TRIAL_ROUNDS, _TRIAL_LIMIT = 1 / 20, (2, 12), 1 / 4


@dataclass
class Pull:
    """One lever's turn in one env.

    Attributes:
        length: The length that was in force when it began.
        whole: Whether it has covered one episode from its start.
        total: The sum of its rewards.
        settled: The same without the first quarter of the steps, which echo the lever before.
        peak: The highest that `total` has been in an episode-long pull. `trough` is the lowest.
    """

    lever: int
    length: int
    whole: bool
    steps: int = 0
    total: float = 0.0
    settled: float = 0.0
    peak: float = 0.0
    trough: float = 0.0

    def add(self, reward: float) -> None:
        self.total += reward
        if self.steps >= self.length // _ECHO_PARTS:
            self.settled += reward
        self.steps += 1

    def score(self, length: int) -> float:
        """The return of an episode, or the mean reward per step of a shorter pull."""
        return self.total if length == EPISODE else self.settled / (length - length // _ECHO_PARTS)


@dataclass
class Pacing:
    """What the real steps have shown about the time that a fair comparison takes.

    Attributes:
        horizon: The step limit, as the env states it or as last seen.
        episodic: Whether the task has shown that only whole episodes can be compared.
        slow: Whether the observation barely changes from step to step.
        memory: For how many steps rewards were seen to remember the past.
    """

    horizon: int | None = None
    episodic: bool = False
    slow: bool = False
    memory: int = 0
    _steps: int = 0
    _next_test: int = _FIRST_TEST
    _first_reward: float | None = None
    _varied: bool = False
    _moves: list[np.ndarray] = field(default_factory=list)
    _trail: dict[int, array] = field(default_factory=dict)  # for each env, lever and reward in turn
    _renamed: dict[int, int] = field(default_factory=dict)

    @property
    def has_looked(self) -> bool:
        """Whether enough steps were watched to tell if the observation moves slowly."""
        return self._steps >= _WATCHED_OBSERVATIONS and not self._moves

    def skip(self, steps: int, varied: bool) -> None:
        """Begin to watch after some steps, of which it is known only whether their rewards varied."""
        self._steps, self._varied = steps, varied
        self._next_test += steps

    def rename(self, lever: int) -> None:
        """Note that this index now stands for another policy."""
        self._renamed[lever] = -1 - self._steps - len(self._renamed)

    def watch(self, env: int, lever: int, step: Step, clock: int, crowded: bool) -> bool:
        """Take in step number `clock` of an episode, and say whether `length` should be asked again.

        Args:
            crowded: Whether pulls are single steps for want of budget.
        """
        self._steps += 1
        if step.terminated or step.truncated:
            # Where the lever decides when it ends, or only the end pays, a mean per step says nothing.
            self.episodic |= step.terminated or not self._varied
            self.horizon = clock
            return True
        if self._first_reward is None:
            self._first_reward = step.reward
        self._varied |= step.reward != self._first_reward
        if self._steps > _WATCHED_STEPS:
            return False

        self._trail.setdefault(env, array("d")).extend((self._renamed.get(lever, lever), step.reward))
        if self._steps <= _WATCHED_OBSERVATIONS:
            self._moves.append(
                np.array([step.observation, step.next_observation], dtype=float).reshape(2, -1)
            )
        if self._steps < self._next_test:
            return False
        self._next_test = int(_TEST_GROWTH * self._steps)
        if self._moves and self._steps >= _WATCHED_OBSERVATIONS:
            self.slow, self._moves = moves_slowly(np.array(self._moves)), []
        levers, rewards = np.concatenate(list(self._trail.values())).reshape(-1, 2).T
        self.memory = max(self.memory, reward_memory(levers, rewards, _CROWDED_ALARM if crowded else _ALARM))
        return True

    def length(self, shortest: int, levers: int | None, budget: int) -> int:
        """The steps in a pull, or `EPISODE`.

        Args:
            shortest: The least to use.
            levers: The size of a fixed pool, or None for one that grows.
            budget: All the real steps, taken and to come.
        """
        episodes = budget / self.horizon if self.horizon else 0
        # A budget that pays for an episode of every lever settles the matter, unless much of it is spent.
        plenty = levers and episodes >= max(levers, _PLENTY) and _EARLY_PARTS * self._steps < budget
        if self.episodic or plenty or (self.horizon and self.slow):
            return EPISODE
        length = max(shortest, SHORTEST_HOLD * self.memory)
        if self.horizon and episodes >= _ENOUGH and self.memory and length > self.horizon / _SIZEABLE_PARTS:
            return EPISODE
        if levers is None:  # a growing pool gains more from many pulls than from exact ones
            length //= 2
        longest = 1 << (budget // (_FIXED_POOL_PULLS if levers else _GROWING_POOL_PULLS)).bit_length()
        return max(shortest, SHORTEST_HOLD if self.memory else 1, min(length, longest))


def affordable_length(levers: int, budget: int) -> int:
    """The first length to try. Holding a lever is safer, so single steps are only for crowded pools."""
    steps_each = budget // levers
    if steps_each < _CROWDED_PULLS * SHORTEST_HOLD:
        return 1
    return min(max(steps_each // _AMPLE_PULLS, SHORTEST_HOLD), _LONGEST_START)


def trial_pulls(length: int, levers: int, budget: int) -> float:
    """How many pulls of a new length go to all levers alike.

    A critic that settled at once on what it took for the best lever would never see that it was misled.
    """
    pulls = budget / length if length > 1 else 0
    fewest, most = _TRIAL_ROUNDS
    return min(max(_TRIAL_SHARE * pulls, fewest * levers), _TRIAL_LIMIT * pulls, most * levers)


def reward_memory(levers: np.ndarray, rewards: np.ndarray, deviations: float = _ALARM) -> int:
    """Over how many steps rewards depend on more than the lever in force: 0, or a power of two.

    In a bandit, what is left of the rewards after taking out each lever's mean is independent noise. This
    finds the longest blocks of steps in which that remainder is correlated with the next block's, by more
    than chance would give within this many standard `deviations`.
    """
    _, lever, counts = np.unique(levers, return_inverse=True, return_counts=True)
    rewards = rewards - rewards[0]
    blocks = rewards - (np.bincount(lever, rewards) / counts)[lever]
    if np.abs(blocks).max() <= 1e-9 * np.abs(rewards).max():
        return 0
    memory, size = 0, 1
    while len(blocks) >= _LEAST_BLOCKS:
        products = blocks[1:] * blocks[:-1]
        # Scaled by the products' own size, the test holds for uneven and heavy-tailed noise too.
        if products.sum() > max(
            deviations * np.linalg.norm(products), _LEAST_CORRELATION * (blocks @ blocks)
        ):
            memory = size
        blocks, size = blocks[:-1:2] + blocks[1::2], 2 * size
    return memory


def moves_slowly(moves: np.ndarray) -> bool:
    """Whether most of the observation's entries, clocks aside, take tens of steps to change.

    Args:
        moves: The observation before and after some steps, shape (steps, 2, observation size).
    """
    read = np.ma.masked_invalid(moves)
    spread, change = (rows.var(axis=0).filled(0.0) for rows in (read[:, 1], read[:, 1] - read[:, 0]))
    moving = change > 1e-9 * spread
    return bool(moving.any() and np.median(spread[moving] / change[moving]) > _SLOW)
