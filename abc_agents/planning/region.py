"""A law holds in the region that it was made for. Outside it, the law is checked and planned again."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from abc_agents.core import Context, Memory, Model, Policy, Reads
from abc_agents.planning.appraisal import Arena
from abc_agents.planning.evaluation import relevant_steps, trial
from abc_agents.planning.payoffs import payoffs
from abc_agents.planning.scales import state_scales
from abc_agents.planning.scenarios import TRIALS, start_states
from abc_agents.simulation.budgets import PERIOD, affordable
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rollout import sound
from abc_agents.simulation.rows import in_turn, mean_state, wrapped
from abc_agents.simulation.wrapping import ModelWrapper

_MARGIN, _BACK_OFF = 0.25, 8.0  # of a range, added to it; and its growth after a new plan that gained nothing
_LEAST_MARGIN = 0.01  # of a variable's scale
_CHECKED, _CHECK_SECONDS, _FEWEST_TRIALS = 4, 0.1, 2  # states, nominal seconds, and episodes
_GAIN = 0.005  # of the return
_STARTS = 256


@dataclass
class _Piece:
    policy: Policy
    low: np.ndarray  # (state size, 1)
    high: np.ndarray

    def excludes(self, states: np.ndarray) -> np.ndarray:
        """For each row of each column. NaN is inside."""
        return (states < self.low) | (states > self.high)


class Covering:
    """Laws for nested boxes of states. The smallest box that holds a state gives its action.

    So within the first box, where the law's own episodes go, actions never depend on earlier calls.

    Args:
        plan: Makes a policy for another problem.
        watched: The only state variables whose range matters, which never move. By default, all.
    """

    reads: ClassVar[Reads] = "states"

    def __init__(
        self,
        problem: Problem,
        params: np.ndarray,
        law: Policy,
        plan: Callable[[Problem], Policy],
        watched: np.ndarray | None = None,
    ) -> None:
        self._problem, self._params, self._plan, self._margin = problem, params, plan, _MARGIN
        steps, rng = relevant_steps(problem), np.random.default_rng(0)
        episodes = affordable(problem.model, steps, _FEWEST_TRIALS, TRIALS, _CHECK_SECONDS)
        seen = start_states(problem, params, _STARTS, rng)
        if watched is None:
            watched = ~(problem.sensors.hidden & problem.sensors.complete)  # unlike a place on a track
            seen = np.c_[seen, trial(problem, law, params, seen[:, :episodes], steps, 0).visited]
        self._angles = list(problem.model.periodic)
        self._centre = mean_state(seen[:, -episodes:], problem.model.periodic)
        seen = self._placed(seen)
        low, high = seen.min(axis=1, keepdims=True), seen.max(axis=1, keepdims=True)
        moving = ~state_scales(problem, params).constant[:, None]  # nothing brings a set point back
        margin = np.maximum(
            _MARGIN * (high - low) * moving, _LEAST_MARGIN * problem.survey.state_scale[:, None]
        )
        margin[~watched] = np.inf
        margin[[row for row in self._angles if high[row] - low[row] + 2 * margin[row] > 2 * np.pi]] = np.inf
        self._angles = [row for row in self._angles if np.isfinite(margin[row])]
        self._pieces, self._left = [_Piece(law, low - margin, high + margin)], np.zeros(len(low), dtype=bool)
        self.frozen = True

    def act(
        self, inputs: np.ndarray, memory: Memory, context: Context, rng: np.random.Generator
    ) -> tuple[np.ndarray, Memory]:
        first, placed = self._pieces[0], self._placed(inputs)
        if not first.excludes(placed).any():
            return first.policy.act(inputs, (), context, rng)[0], ()
        beyond = self._pieces[-1].excludes(placed).any(axis=0) & sound(inputs)
        if beyond.any():
            self._extend(placed[:, beyond])
        # Only the outermost can be a policy that plans as it acts, since such a one holds anywhere.
        actions, own, outside = np.zeros((1, 1)), memory[:0], np.ones(inputs.shape[1], dtype=bool)
        for piece in self._pieces:
            served = outside if piece is self._pieces[-1] else outside & ~piece.excludes(placed).any(axis=0)
            if served.any():
                chosen, own = piece.policy.act(inputs, () if piece.policy.frozen else memory, context, rng)
                actions, outside = np.where(served, chosen, actions), outside & ~served
        return actions, own

    def _placed(self, states: np.ndarray) -> np.ndarray:
        """With each angle within half a turn of where the law's episodes end."""
        if rows := self._angles:
            states = states.copy()
            states[rows] = self._centre[rows] + wrapped(states[rows] - self._centre[rows])
        return states

    def _extend(self, states: np.ndarray) -> None:
        last = self._pieces[-1]
        rows = np.asarray(last.excludes(states).any(axis=1))
        low = np.minimum(states.min(axis=1, keepdims=True), last.low)
        high = np.maximum(states.max(axis=1, keepdims=True), last.high)
        margin = self._margin * (high - low)
        low, high = (
            np.where(low < last.low, low - margin, low),
            np.where(high > last.high, high + margin, high),
        )
        self._left |= rows
        if last.policy.frozen and not self._comes_back(last, states[:, :_CHECKED], rows):
            model: Any = _Restarted(self._problem.model, states, self._left, low, high)
            problem = replace(self._problem, model=model)
            policy, arena = self._plan(problem), Arena(problem, self._params, np.random.default_rng(0))
            episodes = arena.episodes if policy.frozen else arena.episodes[:_FEWEST_TRIALS]
            old, new = (arena.play(each, episodes).returns.mean() for each in (last.policy, policy))
            if new > old + _GAIN * abs(old):
                self._pieces.append(_Piece(policy, low, high))
                self.frozen = policy.frozen
                return
            self._margin *= _BACK_OFF
        last.low, last.high = low, high

    def _comes_back(self, piece: _Piece, states: np.ndarray, rows: np.ndarray) -> bool:
        """Whether its law takes these rows back into its box and keeps them there, or reaches a goal."""
        problem = self._problem
        steps = min(relevant_steps(problem), max(problem.steps_in(_CHECK_SECONDS) // _CHECKED, PERIOD))
        played = trial(problem, piece.policy, self._params, states, steps, 0)
        if played.terminated.any():
            return bool(played.terminated.all()) and not payoffs(problem, self._params).perilous
        late = played.visited[:, played.visited.shape[1] // 2 :]
        return bool(piece.excludes(self._placed(late))[rows].any(axis=0).mean() < 0.5)


class _Restarted(ModelWrapper):
    """A `Model` whose episodes start at some states, or as usual but with some rows anywhere in a box."""

    def __init__(
        self, model: Model, states: np.ndarray, rows: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> None:
        super().__init__(model)
        self._starts = np.full((len(rows), _STARTS), np.nan)  # NaN is what the model's own reset gives
        self._starts[rows] = np.random.default_rng(0).uniform(low[rows], high[rows], (rows.sum(), _STARTS))
        self._starts[:, ::4] = in_turn(states, _STARTS // 4)

    def reset(self, params: np.ndarray, noise: np.ndarray) -> np.ndarray:
        usual = self._model.reset(params, noise)
        starts = in_turn(self._starts, usual.shape[1])
        return np.where(np.isnan(starts), usual, starts)
