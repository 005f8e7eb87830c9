"""Algorithm 1's loop: the critic picks levers, the pool acts, and finished pulls become scores."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from abc_agents.bandit.belief import Scores
from abc_agents.bandit.critic import Critic
from abc_agents.bandit.forecast import Rehearsal
from abc_agents.bandit.growth import Growth
from abc_agents.bandit.linear_pool import CAPACITY, LinearPool
from abc_agents.bandit.log import Ending, PullLog
from abc_agents.bandit.pacing import EPISODE, SHORTEST_HOLD, Pacing, Pull, affordable_length, trial_pulls
from abc_agents.bandit.pool import Pool
from abc_agents.bandit.unfinished import Unfinished
from abc_agents.real_env import Step

_FIRST_TRIED = 8  # levers; fewer scores say too little of the untried ones to pass them over
_LATE = (
    2 / 3
)  # of the budget; after it, rough scores are worth more than the few exact ones that could follow
_GUESSED_EPISODES = 100  # in a budget, for want of a real episode to go by
_ENCORE = 0.1  # `learn` may be called again, so expect at least this share of the steps so far to come


@dataclass
class Player:
    """All that changes in training, apart from the pool itself.

    Attributes:
        length: The steps in a pull, or `EPISODE`.
        pacing: What sets `length`, unless the user did.
        episode_steps: The length of the episodes that the critic's forecast was made on.
        pulls: The one under way in each env.
        clocks: The steps so far in each env's episode.
        pulled: How many pulls were begun with this length.
        steps: The real steps taken, over all calls to `learn`.
        fallback: While it is open whether pulls must be episodes, the length to use if not. Otherwise 0.
        log: Every pull that is over, whether or not the critic counts it.
    """

    critic: Critic
    length: int
    pacing: Pacing | None
    growth: Growth = field(default_factory=Growth)
    episode_steps: float = 1.0
    pulls: list[Pull | None] = field(default_factory=list)
    clocks: list[int] = field(default_factory=list)
    pulled: int = 0
    steps: int = 0
    fallback: int = 0
    unfinished: Unfinished = field(default_factory=Unfinished)
    log: PullLog = field(default_factory=PullLog, init=False)
    # These last only for one call to `learn`, or until the env is reset, and are not saved.
    _budget: int = field(default=0, init=False)
    _goal: int = field(default=0, init=False)
    _memory: Any = field(default=None, init=False)

    def inform(self, rehearsal: Rehearsal) -> None:
        """Give the critic a prior. It keeps any scores that it has."""
        forecast, self.episode_steps, terminates = rehearsal
        if self.length != EPISODE:
            forecast = forecast.scaled(1 / self.episode_steps)
        self.critic.inform(forecast)
        if self.pacing:
            self.pacing.episodic |= terminates

    def recall(self, log: PullLog, under_way: list[Pull | None]) -> None:
        """Take up a log, and work out from it what can be of the state that playing it led to."""
        self.log, self.pulls, self.clocks = log, under_way, [0] * len(under_way)
        scores = self.critic.scores = log.scores(self.length, len(self.critic.scores.counts))
        self.critic.refit()
        if self.length == EPISODE:
            cut = [entry for entry in log.current(EPISODE) if entry.ending == Ending.CUT]
            self.unfinished.broken = [Pull(e.policy, EPISODE, True, e.steps, e.score) for e in cut]
        self.pulled, self.growth.births = int(scores.counts.sum()), log.generations.total()
        if self.pacing:
            self.pacing.skip(self.steps, varied=self.critic.belief() is not None)

    def begin(self, pool: Pool, budget: int, num_envs: int) -> None:
        """Get ready for `budget` more steps."""
        self._budget, self._goal = budget, self.steps + budget
        self.unfinished.waiting = []
        if len(self.pulls) != num_envs:
            for env in range(len(self.pulls)):
                self.interrupt(env)
            self.pulls, self.clocks, self._memory = [None] * num_envs, [0] * num_envs, None
        if not self.pacing or self.length == EPISODE:
            return
        if not self.steps:
            if not isinstance(pool, LinearPool):
                short, horizon = affordable_length(len(pool), budget), self.pacing.horizon
                self.fallback = short if horizon and 2 * budget >= horizon * len(pool) else 0
                self._set_length(EPISODE if self.fallback else short)
            elif pool.constants:
                self._set_length(affordable_length(len(pool) + CAPACITY, budget))
            else:  # its levers come and go too fast to show that single steps are unfair
                self._set_length(SHORTEST_HOLD)
        self._review(pool)

    @property
    def steps_left(self) -> int:
        """Of the budget that `begin` was given."""
        return self._goal - self.steps

    def interrupt(self, env: int) -> None:
        """Break off this env's pull, if it has one."""
        if pull := self.pulls[env]:
            self._break_off(pull)
            self.pulls[env] = None

    def hand_to(self, env: int, lever: int, start: bool) -> None:
        """Make the pull in this env one of `lever`, which has been chosen by other means than the critic."""
        if not (pull := self.pulls[env]) or pull.lever != lever:
            self.interrupt(env)
            self.pulls[env] = Pull(lever, self.length, start)
            self.pulled += 1

    def finish(self) -> None:
        """No more steps may come, so let the episodes under way count for what they prove."""
        self.unfinished.waiting = self._episodes_under_way()

    def act(
        self,
        pool: Pool,
        observations: np.ndarray,
        starts: np.ndarray,
        temperature: float | None,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """An action for each env. An env whose pull is over gets a new lever first."""
        levers = []
        for env, start in enumerate(starts.tolist()):
            pull = self.pulls[env]
            if start:
                self.clocks[env] = 0
            if pull and start and self.length == EPISODE:
                self._break_off(pull)
                pull = self.pulls[env] = None
            if pull is None:
                pull = self.pulls[env] = Pull(self._next_lever(pool, temperature, rng), self.length, start)
            elif start:
                pull.whole = False
            levers.append(pull.lever)
        actions, self._memory = pool.step(levers, observations, self._memory, starts, self.length != EPISODE)
        return actions

    def record(self, pool: Pool, env: int, step: Step) -> None:
        """Add a real step to its pull, and tell the critic if that ends it."""
        pull = self.pulls[env]
        assert pull is not None
        self.steps += 1
        self.clocks[env] += 1
        pull.add(step.reward)
        if (pacing := self.pacing) and (self.length != EPISODE or self.fallback):
            news = pacing.watch(env, pull.lever, step, self.clocks[env], crowded=self.length == 1)
            if news and (pacing.episodic or self.fallback or self.steps < _LATE * self._goal):
                self._review(pool)
        if self.length == EPISODE:
            self.unfinished.watch(pull)
            over, fair = step.terminated or step.truncated, pull.whole
        else:
            over, fair = pull.steps >= pull.length, pull.length == self.length
        if over:
            self.pulls[env] = None
            if self.length == EPISODE:
                self.log.add(pull, EPISODE, Ending.TERMINATED if step.terminated else Ending.TRUNCATED)
            else:  # one that began as an episode has been stopped by the change of length
                self.log.add(pull, pull.length, Ending.CUT if pull.length == EPISODE else Ending.COMPLETE)
            if fair:
                self.critic.record(pull.lever, pull.score(self.length))

    def _break_off(self, pull: Pull) -> None:
        if pull.steps:
            self.log.add(pull, EPISODE if self.length == EPISODE else pull.length, Ending.CUT)
        if self.length == EPISODE:
            self.unfinished.broken.append(pull)

    def _next_lever(self, pool: Pool, temperature: float | None, rng: np.random.Generator) -> int:
        self.pulled += 1
        left = self.steps_left
        if isinstance(pool, LinearPool):
            busy = [pull.lever for pull in self.pulls if pull]
            if (lever := self.growth.propose(pool, self.critic, left / self._budget, busy, rng)) is not None:
                if self.pacing:
                    self.pacing.rename(lever)
                self.unfinished.forget(lever)
                self.log.generations[lever] += 1
                return lever
        elif self.length == EPISODE and temperature is None and not self.critic.informed:
            levers = [pull.lever for pull in self.unfinished.broken + self._episodes_under_way()]
            unscored = np.bincount(np.array(levers, dtype=int), minlength=len(pool))
            tried = np.count_nonzero(self.critic.scores.counts + unscored)
            if self.critic.clueless or tried < min(len(pool), _FIRST_TRIED):
                return self.critic.least_pulled(rng, unscored)
        if self.pacing and self.pulled <= trial_pulls(self.length, len(pool), self._goal):
            return self.critic.least_pulled(rng)
        steps_per_pull = self.length or (self.steps or self._budget / _GUESSED_EPISODES) / self.pulled
        return self.critic.choose(rng, max(left, _ENCORE * self.steps) / steps_per_pull, temperature)

    def _episodes_under_way(self) -> list[Pull]:
        return [pull for pull in self.pulls if pull and self.length == EPISODE]

    def _review(self, pool: Pool) -> None:
        assert self.pacing is not None
        fixed = None if isinstance(pool, LinearPool) else len(pool)
        length = self.pacing.length(self.fallback or self.length, fixed, self._goal)
        if not self.fallback or length == EPISODE or self.pacing.has_looked:
            self.fallback = 0
            self._set_length(length)

    def _set_length(self, length: int) -> None:
        """Scores of one length cannot be compared with those of another, so the critic starts afresh."""
        if length == self.length:
            return
        forecast = self.critic.forecast
        if forecast is not None and EPISODE in (length, self.length):
            forecast = forecast.scaled(self.episode_steps if length == EPISODE else 1 / self.episode_steps)
        self.critic = Critic(Scores.empty(len(self.critic.scores.counts)), self.critic.known, forecast)
        self.length, self.pulled, self.growth, self.unfinished = length, 0, Growth(), Unfinished()
        self.log.since = len(self.log)
