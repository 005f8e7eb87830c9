"""Successive halving (Karnin, Koren and Somekh, 2013) among planning methods, in the simulator.

Methods that give a law compete first. Those that plan as they act, and cost more to try, challenge the best.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from abc_agents.core import Contender, Cost
from abc_agents.planning.appraisal import Arena, Played
from abc_agents.planning.payoffs import payoffs
from abc_agents.simulation.budgets import LEAST_STEPS, PERIOD
from abc_agents.simulation.progress import expecting

_GROWTH = 4  # of the budget, from one round to the next
_TIE = 0.005  # of what is at stake. A return that changes by more, either way, has not yet settled
_COSTLY, _COSTLY_PROGRESS = 1.0, 0.03  # a round of more nominal seconds has to promise more
_HOPE = 2.0  # times its last gain, by which a method may trail and still go on
_PATIENCE = 3.0  # nominal seconds, up to which budgets grow while nothing beats doing nothing
_HEAT_SECONDS, _FINAL_SECONDS = 0.02, 3.0  # nominal, for each `PERIOD` of a policy that plans as it acts
_ROUND_SECONDS = 8.0  # nominal, for each challenger in a round of the final
_LEVEL = 0.02  # the share of what is at stake that one episode can tell
_NEAR = 0.25  # the share of what is at stake by which a challenger may trail on less than its full budget
_HEATS, _HEAT_LIMIT = (
    (0.1, 0.5),
    1.5,
)  # quantiles of the holder's returns, and nominal seconds for one
_FINALS = 4, 12  # episodes
_WINDOW = 100, 250  # strides, in which challengers are judged unless an ending is at stake
_SURE = 2.0  # standard errors


@dataclass(eq=False)
class Entry:
    """A method, and the best that it has done.

    Attributes:
        patience: The model steps that a slow starter gets before it is judged, once the others have had a go.
        budget: What its policy was given. `next` is what the next round gives, and `spent` what all have.
        latest: Its last policy, which may not be its best.
        gain: What its last round added to its return.
    """

    name: str
    method: Contender
    cost: Cost
    patience: int = 0
    policy: Any = None
    latest: Any = None
    played: Any = None
    budget: int = 0
    next: int = 0
    spent: int = 0
    gain: float = np.inf

    @property
    def score(self) -> float:
        return float(self.played.trial.returns.mean())


class Race:
    """One choice among methods.

    Args:
        least: The first round's budget, in model steps. `most` is the most that a method gets in all.
        stride: Steps in the unit of the system's time.
    """

    def __init__(
        self, arena: Arena, params: np.ndarray, seed: int, least: int, most: int, stride: int
    ) -> None:
        self._arena, self._problem, self._params, self._seed = arena, arena.problem, params, seed
        self._least, self._most, self._stride = least, most, stride
        self._payoffs, self._idle = payoffs(arena.problem, params), float(arena.idling.returns.mean())

    def winner(self, entries: list[Entry], idle: Entry) -> Entry:
        """The entries come in the order of what an action costs. Costly rounds wait for the challengers."""
        laws = [entry for entry in entries if not entry.cost.action]
        quick = [entry for entry in laws if not entry.patience]
        for entry in laws:
            entry.next = max(self._least, entry.patience // _GROWTH**2)
        going = self._grow(quick, -np.inf, max(self._problem.steps_in(_COSTLY), self._least))
        holder = self._best([*quick, idle])
        if self._unbeatable(holder):
            return holder
        beaten, winner = (
            holder.policy,
            self._challenge(holder, [entry for entry in entries if entry.cost.action]),
        )
        if self._has_room(winner):
            going += [entry for entry in laws if entry.patience and entry.next <= self._most]
        self._grow(going, winner.score * self._arena.steps / winner.played.steps, np.inf)
        best = self._best([*(entry for entry in laws if entry.policy), idle])
        if winner is holder or best is winner:
            return best
        return (
            self._final(best, [winner], winner.budget, self._arena.steps)
            if best.policy is not beaten
            else winner
        )

    def _grow(self, going: list[Entry], bar: float, limit: float) -> list[Entry]:
        """Budgets grow for the better half, while their returns do. Those that reach `limit` are returned."""
        rivals = going
        while going := self._promising(going, max([bar, *(entry.score for entry in rivals if entry.policy)])):
            if min(entry.next for entry in going) > limit:
                break
            for entry in going:
                self._advance(entry)
                if self._unbeatable(entry):
                    going = [entry]
                    break
        return going

    def _promising(self, entries: list[Entry], best: float) -> list[Entry]:
        new, kept = [entry for entry in entries if not entry.policy], []
        for entry in sorted((entry for entry in entries if entry.policy), key=lambda entry: -entry.score):
            costly = entry.next >= self._problem.steps_in(_COSTLY)
            growing = abs(entry.gain) > (_COSTLY_PROGRESS if costly else _TIE) * _stake(
                entry.score, self._idle
            )
            lost = best - self._idle <= _TIE * abs(self._idle) and entry.next < self._problem.steps_in(
                _PATIENCE
            )
            room = entry.next >= self._least and entry.next < _GROWTH * entry.cost.plan
            if room and (
                lost
                or entry.spent < entry.patience
                or (growing and entry.score + _HOPE * abs(entry.gain) >= best)
            ):
                kept.append(entry)
        half = kept[: -(-len(kept) // 2)]
        return new + [entry for entry in kept if entry in half or entry.patience]

    def _best(self, entries: list[Entry]) -> Entry:
        tried = [entry for entry in entries if entry.policy]
        return _first_of_the_best(tried, [entry.score for entry in tried], self._idle)

    def _unbeatable(self, entry: Entry) -> bool:
        """Whether all there is to do is not to fail, and it never does."""
        return self._payoffs.survival and not entry.played.trial.terminated.any()

    def _has_room(self, entry: Entry) -> bool:
        """Whether the best rewards seen, if every step paid them, would add much to its gain."""
        rewards, steps = entry.played.trial.rewards, entry.played.steps
        if self._payoffs.flat:
            return self._payoffs.survival
        discounts = self._problem.gamma ** np.arange(steps)
        rate = max(self._payoffs.rate, np.nanmax(rewards / discounts[: len(rewards), None]))
        ceiling, idle = rate * discounts.sum(), self._arena.idling.so_far(steps)[-1].mean()
        return bool(ceiling - entry.score > _NEAR * (ceiling - idle))

    def _challenge(self, holder: Entry, challengers: list[Entry]) -> Entry:
        """The winner. The first heat is an episode in which the holder does badly, with much to gain."""
        arena, steps_in = self._arena, self._problem.steps_in
        rough, full = (
            min(max(steps_in(s), self._least), self._most) for s in (_HEAT_SECONDS, _FINAL_SECONDS)
        )
        window = min(self._window(rough), arena.steps)
        usual = holder.played.trial.so_far(window)[-1]
        going, rough = (
            challengers,
            max(min(rough, PERIOD * steps_in(_HEAT_LIMIT) // window), min(self._least, LEAST_STEPS)),
        )
        for heat in _HEATS:
            episode = np.argsort(usual)[[int(heat * len(usual))]]
            field, returns, idle = self._round(holder, going, rough, episode, window)
            scores, best = returns[:, 0], returns.max()
            stake, lost = _stake(best, idle), best - idle <= _TIE * abs(idle)
            growing = np.array([_GROWTH * rough <= min(PERIOD * each.cost.action, full) for each in field])
            leads = scores - scores[0]
            level = -_LEVEL * stake <= leads[1:].max() <= _TIE * stake and not lost
            leads += _NEAR * stake * (growing & (not level))
            needed = _LEVEL if heat == _HEATS[0] else _TIE
            ahead = (leads > needed * stake) & (leads >= best - scores[0] - _NEAR * stake) | (lost & growing)
            # One that draws level has found the same optimum. Other doubts get a second heat.
            again = ahead | (not (ahead.any() or level or heat == _HEATS[-1]))
            better_half = np.argsort(-scores[1:], kind="stable")[
                : len(going) if lost else -(-len(going) // 2)
            ]
            going = [going[i] for i in sorted(better_half) if again[1 + i]]
            if not going or self._most <= self._least:
                return _first_of_the_best(field, scores, idle) if going else holder
            if ahead.any():
                break
        if len(going) == 1 and going[0].score > usual.mean() + _NEAR * stake:  # better even where it is hard
            return self._planned(going[0], full)
        return self._final(holder, going, full, arena.steps if self._payoffs.perilous else window)

    def _final(self, holder: Entry, going: list[Entry], budget: int, steps: int) -> Entry:
        """Episodes are added until each rival of the leader is clearly behind it, or clearly level."""
        field, totals = [holder, *going], np.zeros((len(going) + 1, 0))
        allowed = min(self._problem.steps_in(_ROUND_SECONDS), _GROWTH * self._most)
        affordable = allowed / max(_spent(each, budget, steps) for each in going)
        for count in _FINALS:
            episodes = totals.shape[1] + np.arange(max(min(count, int(affordable)), 1))
            _, returns, idle = self._round(holder, going, budget, episodes, steps)
            totals = np.c_[totals, returns]
            means = totals.mean(axis=1)
            gaps = totals[means.argmax()] - totals
            doubts = _SURE * gaps.std(axis=1) / np.sqrt(max(totals.shape[1] - 1, 1))
            level = doubts < 2 * _TIE * _stake(means.max(), idle)
            # If the holder leads, there is no reason to pay more for an action.
            if affordable < count or not means.argmax() or ((gaps.mean(axis=1) >= doubts) | level).all():
                break
        return _first_of_the_best(field, means, idle)

    def _window(self, budget: int) -> int:
        if self._payoffs.winnable:  # a slow way to the goal may be the best
            return self._arena.steps
        affordable = PERIOD * self._problem.steps_in(_ROUND_SECONDS) / (_GROWTH**2 * budget)
        return self._stride * int(np.clip(affordable, *_WINDOW))

    def _advance(self, entry: Entry) -> None:
        budget = entry.next
        arguments = np.random.default_rng([self._seed, budget]), budget
        with expecting(budget):
            if entry.latest is not None and hasattr(entry.method, "refine"):
                entry.latest = entry.method.refine(self._problem, self._params, entry.latest, *arguments)
            else:
                entry.latest = entry.method.plan(self._problem, self._params, *arguments)
        played = Played(self._arena.play(entry.latest), self._arena.episodes, self._arena.steps)
        entry.gain = played.trial.returns.mean() - (self._idle if entry.policy is None else entry.score)
        if entry.gain >= 0 or entry.policy is None:
            entry.policy, entry.played, entry.budget = entry.latest, played, budget
        entry.spent += budget
        entry.next = min(_GROWTH * budget, self._most - entry.spent)

    def _planned(self, entry: Entry, budget: int) -> Entry:
        if entry.budget != budget:
            rng = np.random.default_rng(self._seed)
            entry.policy, entry.budget = entry.method.plan(self._problem, self._params, rng, budget), budget
        return entry

    def _round(
        self, holder: Entry, challengers: list[Entry], budget: int, episodes: np.ndarray, steps: int
    ) -> tuple[list[Entry], np.ndarray, float]:
        """The holder and the challengers, their returns, and the mean return of doing nothing."""
        arena, costs_only = self._arena, self._payoffs.rate <= 0
        returns = [arena.play(holder.policy, episodes, steps).returns]
        for entry in challengers:
            best = max(each.mean() for each in returns)
            least = (
                best - _NEAR * abs(best) - self._payoffs.prize
                if costs_only and len(episodes) == 1
                else -np.inf
            )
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
