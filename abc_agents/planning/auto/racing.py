"""Successive halving (Karnin, Koren and Somekh, 2013) among planning methods, in the simulator.

Methods that give a law are cheap to try, and compete first. Those that plan as they act then challenge the best.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from abc_agents.core import Contender, Cost
from abc_agents.planning.appraisal import Arena, Played
from abc_agents.planning.payoffs import payoffs
from abc_agents.simulation.budgets import PERIOD

_GROWTH = 4  # of the budget, from one round to the next
_TIE, _PROGRESS = 0.005, 0.01  # shares of what is at stake: as good as the best, and worth a larger budget
_HOPE = 2.0  # times its last gain, by which a method may trail and still go on
_PATIENCE = 3.0  # nominal seconds, up to which budgets grow while nothing beats doing nothing
_HEAT_SECONDS, _FINAL_SECONDS = 0.02, 3.0  # nominal, for each `PERIOD` of a policy that plans as it acts
_ROUND_SECONDS = 8.0  # nominal, for each challenger in a round
_NEAR = 0.25  # the share of what is at stake by which a challenger may trail on less than its full budget
_FINALS = 4, 12  # episodes
_WINDOW = 100, 250  # strides, in which challengers are judged unless an ending is at stake
_SURE = 2.0  # standard errors


@dataclass
class Entry:
    """A method, and the best that it has done.

    Attributes:
        budget: What its policy was given.
        gain: What its last round added to its return.
    """

    name: str
    method: Contender
    cost: Cost
    policy: Any = None
    played: Any = None
    budget: int = 0
    gain: float = np.inf

    @property
    def score(self) -> float:
        return float(self.played.trial.returns.mean())


class Race:
    """Args:
    least: The first round's budget, in model steps. `most` is the most that a method gets in all.
    stride: Steps in the unit of the system's time.
    """

    def __init__(
        self, arena: Arena, params: np.ndarray, seed: int, least: int, most: int, stride: int
    ) -> None:
        self._arena, self._problem, self._params, self._seed = arena, arena.problem, params, seed
        self._least, self._most, self._stride = least, most, stride
        self._payoffs = payoffs(arena.problem, params)

    def best_law(self, entries: list[Entry]) -> Entry | None:
        """Budgets grow for the better half of the methods, for as long as their returns do."""
        going, budget, spent, idle = entries, self._least, 0, self._arena.idling.returns.mean()
        while going:
            for entry in going:
                self._advance(entry, budget, idle)
                if self.unbeatable(entry):
                    entries = going = [entry]
                    break
            best, spent = max(entry.score for entry in entries), spent + budget
            stake = _stake(best, idle)
            lost = best - idle <= _TIE * abs(idle) and budget < self._problem.steps_in(_PATIENCE)
            going = [
                entry
                for entry in sorted(going, key=lambda entry: -entry.score)
                if budget < entry.cost.plan
                and (lost or (entry.gain > _PROGRESS * stake and entry.score + _HOPE * entry.gain >= best))
            ]
            going, budget = going[: -(-len(going) // 2)], min(_GROWTH * budget, self._most - spent)
            if budget < self._least:
                break
        return _first_of_the_best(entries, [entry.score for entry in entries], idle) if entries else None

    def unbeatable(self, entry: Entry) -> bool:
        """Whether all there is to do is not to fail, and it never does."""
        return self._payoffs.survival and not entry.played.trial.terminated.any()

    def challenge(self, holder: Entry, challengers: list[Entry]) -> Entry:
        """The winner, with the episodes that it was last judged on.

        The heat is the episode in which the holder does worst. A challenger that gains nothing there is out.
        """
        arena, steps_in = self._arena, self._problem.steps_in
        rough, full = (
            min(max(steps_in(s), self._least), self._most) for s in (_HEAT_SECONDS, _FINAL_SECONDS)
        )
        window = min(self._window(rough), arena.steps)
        usual = holder.played.trial.so_far(window)[-1]
        worst = arena.episodes[[usual.argmin()]]
        going = [entry for entry in challengers if _spent(entry, rough, window) <= steps_in(_ROUND_SECONDS)]
        field, returns, idle = self._round(holder, going, rough, worst, window)
        scores = returns[:, 0]
        stake, lost = _stake(scores.max(), idle), scores.max() - idle <= _TIE * abs(idle)
        hopes = scores + [_NEAR * stake * (rough < min(PERIOD * each.cost.action, full)) for each in field]
        ahead = [i for i in np.argsort(-hopes, kind="stable") if i and hopes[i] > scores[0] + _TIE * stake]
        if lost and rough < full:
            ahead = list(range(1, len(field)))
        ahead = [i for i in ahead if hopes[i] >= scores.max() - _NEAR * stake or lost]
        going = [field[i] for i in sorted(ahead[: max(-(-len(going) // 2), 1)])]
        if not going or self._most <= self._least:
            return _first_of_the_best(field, scores, idle) if going else holder
        if len(going) == 1 and going[0].score > usual.mean() + _NEAR * stake:  # better even at its worst
            return self._planned(going[0], full)

        window, done, totals = (
            arena.steps if self._payoffs.perilous else window,
            0,
            np.zeros((len(going) + 1, 0)),
        )
        for count in _FINALS:
            count = min(
                count, int(steps_in(_ROUND_SECONDS) / max(_spent(each, full, window) for each in going))
            )
            if done and count < _FINALS[0]:
                break
            episodes = done + np.arange(max(count, 1))
            field, returns, idle = self._round(holder, going, full, episodes, window)
            totals, done = np.c_[totals, returns], done + len(episodes)
            gaps = totals[totals.mean(axis=1).argmax()] - totals
            doubts = _SURE * gaps.std(axis=1) / np.sqrt(max(done - 1, 1))
            tie = _TIE * _stake(totals.mean(axis=1).max(), idle)
            if ((gaps.mean(axis=1) > doubts) | (doubts < 2 * tie)).all():
                break
        return _first_of_the_best(field, totals.mean(axis=1), idle)

    def _window(self, budget: int) -> int:
        if self._payoffs.winnable:  # a slow way to the goal may be the best
            return self._arena.steps
        affordable = PERIOD * self._problem.steps_in(_ROUND_SECONDS) / (_GROWTH**2 * budget)
        return self._stride * int(np.clip(affordable, *_WINDOW))

    def _advance(self, entry: Entry, budget: int, idle: float) -> None:
        arguments = np.random.default_rng([self._seed, budget]), budget
        if entry.policy is not None and hasattr(entry.method, "refine"):
            policy = entry.method.refine(self._problem, self._params, entry.policy, *arguments)
        else:
            policy = entry.method.plan(self._problem, self._params, *arguments)
        played = Played(self._arena.play(policy), self._arena.episodes, self._arena.steps)
        entry.gain = played.trial.returns.mean() - (idle if entry.policy is None else entry.score)
        if entry.gain >= 0 or entry.policy is None:
            entry.policy, entry.played, entry.budget = policy, played, budget

    def _planned(self, entry: Entry, budget: int) -> Entry:
        if entry.budget != budget:
            rng = np.random.default_rng(self._seed)
            entry.policy, entry.budget = entry.method.plan(self._problem, self._params, rng, budget), budget
        return entry

    def _round(
        self, holder: Entry, challengers: list[Entry], budget: int, episodes: np.ndarray, steps: int
    ) -> tuple[list[Entry], np.ndarray, float]:
        """The holder and the challengers, their returns, and the mean return of doing nothing."""
        arena, costs_only = self._arena, max(self._payoffs.rate, self._payoffs.prize) <= 0
        returns = [arena.play(holder.policy, episodes, steps).returns]
        for entry in challengers:
            best = max(each.mean() for each in returns)
            least = (1 + _NEAR) * best if costs_only and len(episodes) == 1 else -np.inf
            played = arena.play(self._planned(entry, budget).policy, episodes, steps, least)
            entry.played = Played(played, episodes, steps)
            returns.append(played.returns)
        idle = arena.play(arena.idle, episodes, steps).returns.mean()
        return [holder, *challengers], np.array(returns), float(idle)


def _spent(entry: Entry, budget: int, steps: int) -> float:
    """The most model steps that an episode takes."""
    return steps * min(entry.cost.action, budget / PERIOD)


def _stake(best: float, idle: float) -> float:
    """What a difference in returns is measured against: the gain on doing nothing, or the return if less."""
    return min(abs(best), max(best - idle, 0.0))


def _first_of_the_best(entries: list[Entry], scores: Any, idle: float) -> Entry:
    """The entries come in the order of what an action costs."""
    enough = max(scores) - _TIE * _stake(max(scores), idle)
    return next(entry for entry, score in zip(entries, scores, strict=True) if score >= enough)
