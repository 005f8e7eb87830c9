"""Finds out what kind of task a model sets, by probing its rewards and endings."""

from typing import NamedTuple

import numpy as np

from abc_agents.planning.evaluation import ruin, safe_step
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import in_turn, wrap_angles
from abc_envs.compiled import Outcome
from abc_envs.spaces import random_actions

# In units of the survey's scales: where to look for a goal that random play missed, and a goal's size.
_AFIELD, _LEAST_WIDTH, _SMALL_GOAL = 3.0, 0.01, 0.25


class Payoffs(NamedTuple):
    """What single steps paid.

    Attributes:
        flat: Whether all that did not end the episode paid the same.
        plateau: Whether most of them did, so that there is seldom a slope to follow.
        rate: The most that one of those paid.
        prize: The most that an ending paid, or 0 if that is more.
        perilous: Whether there were failures: endings that paid less than going on does.
        winnable: Whether there were other endings, which are successes.
        goal: The mean and the standard deviation of the states of success, each of shape (state size, 1),
            if those lie in one small region.
    """

    flat: bool
    plateau: bool
    rate: float
    prize: float
    perilous: bool
    winnable: bool
    goal: tuple[np.ndarray, np.ndarray] | None

    @property
    def survival(self) -> bool:
        """Whether all there is to do is not to fail."""
        return self.flat and self.perilous and self.rate >= 0 and not self.winnable


def payoffs(problem: Problem, params: np.ndarray) -> Payoffs:
    """Take a random step under the first draw from the survey's states, and from states beyond them."""
    model, known, rng = problem.model, problem.survey.states, np.random.default_rng(0)
    scale = problem.survey.state_scale[:, None]

    def probe(states: np.ndarray) -> Outcome:
        actions = random_actions(model.action_space, states.shape[1], rng)
        return safe_step(problem, states, actions, params[:, :1])

    def around(states: np.ndarray, width: float) -> np.ndarray:
        centres = in_turn(states, known.shape[1])
        return centres + width * scale * rng.standard_normal(known.shape)

    after, rewards, terminated = probe(np.hstack([known, around(known, 1.0)]))
    going_on = rewards if terminated.all() else rewards[~terminated]
    least, rate = float(going_on.min()), float(going_on.max())
    # Where going on costs, any ordinary ending is a relief. Where it pays, an ending has to pay clearly more.
    bar = least if rate < 0 else np.nextafter(2.0 * rate, np.inf)
    perilous = (terminated & (rewards < bar) & (rewards != ruin(problem))).any()
    prize = rewards.max(where=terminated, initial=0.0)

    # A few hits say nothing of a goal's size, so look again around them, or else farther afield.
    goal, reached = None, after[:, terminated & (rewards >= bar)]
    for _ in range(2):
        after, rewards, terminated = probe(around(reached, 1.0) if reached.size else around(known, _AFIELD))
        if rate > 0:  # farther out, going on may pay more too, as a runner's speed does
            bar = max(bar, 2.0 * rewards.max(where=~terminated, initial=0.0))
        reached = np.hstack([reached, after[:, terminated & (rewards >= bar)]])
        prize = rewards.max(where=terminated, initial=prize)
    if reached.size:
        offsets = wrap_angles(reached - reached[:, :1], model.periodic)
        widths = offsets.std(axis=1, keepdims=True) + _LEAST_WIDTH * scale
        if (widths < _SMALL_GOAL * scale).any():
            goal = reached[:, :1] + offsets.mean(axis=1, keepdims=True), widths
    plateau = bool(np.mean(going_on == np.median(going_on)) > 0.5)
    return Payoffs(least == rate, plateau, rate, float(prize), bool(perilous), reached.size > 0, goal)
