"""Methods that plan as they act challenge the best law, in as few episodes as will tell."""

import numpy as np

from abc_agents.planning.appraisal import Played
from abc_agents.planning.auto.entries import (
    GROWTH,
    NEAR,
    TIE,
    Entry,
    Terms,
    first_of_the_best,
    is_lost,
    stake,
)
from abc_agents.simulation.budgets import LEAST_STEPS, PERIOD

_HEAT_SECONDS, _FINAL_SECONDS = 0.02, 3.0  # nominal, for each `PERIOD`
_HEAT_LIMIT, _ROUND_LIMIT = 0.3, 8.0  # nominal seconds for each, in a heat and a round of the final
_HARD, _USUAL = 0.1, 0.5  # the heats, as quantiles of the holder's returns
_LEVEL, _HOPELESS = 0.02, 0.9  # of what is at stake: what an episode can tell, and what rules one out
_FINALS = 4, 12  # episodes
_WINDOW = 100, 250  # strides, in which challengers are judged unless an ending is at stake


def challenge(terms: Terms, holder: Entry, challengers: list[Entry]) -> Entry:
    """The winner, after a heat in which the holder does badly, a usual one, and a final."""
    rough, full = (
        min(max(terms.steps_in(s), terms.least), terms.most) for s in (_HEAT_SECONDS, _FINAL_SECONDS)
    )
    window = _window(terms, rough)
    rough = max(min(rough, PERIOD * terms.steps_in(_HEAT_LIMIT) // window), min(terms.least, LEAST_STEPS))
    usual = holder.played.trial.so_far(window)[-1]

    def heat(entries: list[Entry], quantile: float) -> tuple[np.ndarray, bool]:
        """Each one's lead on the holder, as a share of what is at stake, and whether nothing is."""
        episode = np.argsort(usual)[[int(quantile * len(usual))]]
        returns, idle = _round(terms, holder, entries, rough, episode, window)
        lost = is_lost(returns.max(), idle)
        return (returns[1:, 0] - returns[0]) / (np.inf if lost else stake(returns.max(), idle) + 1e-300), lost

    hard, lost = heat(challengers, _HARD)
    if terms.most <= terms.least:  # a rough race ends here
        return first_of_the_best([holder, *challengers], np.r_[0.0, hard] + 1.0, -np.inf)
    if -_LEVEL <= hard.max() <= TIE and not lost:  # another method has found the same optimum
        return holder
    leader, kept = challengers[hard.argmax()], np.flatnonzero(hard >= max(hard.max(), 0.0) - _HOPELESS)
    if leader.score > usual.mean() + NEAR * abs(usual.mean()) and (hard >= hard.max() - NEAR).sum() == 1:
        return _planned(terms, leader, full)  # even where it is hard, it beats the holder's average by far
    if not len(kept):
        return holder

    going = [challengers[i] for i in kept]
    leads = np.array([hard[kept], heat(going, _USUAL)[0]])
    hopes = leads + NEAR * np.array(
        [GROWTH * rough <= min(PERIOD * each.cost.action, full) for each in going]
    )
    ahead = (hopes > _LEVEL).any(axis=0) | (hopes > TIE).all(axis=0)
    better = np.argsort(-leads.sum(axis=0), kind="stable")[: len(going) if lost else -(-len(going) // 2)]
    going = [going[i] for i in sorted({*better, leads[1].argmax()}) if ahead[i]]
    return final(terms, holder, going, full, terms.arena.steps if terms.payoffs.perilous else window)


def final(terms: Terms, holder: Entry, going: list[Entry], budget: int, steps: int) -> Entry:
    """A challenger has to lead the holder by more than a standard error."""
    if not going:
        return holder
    each = steps * min(max(entry.cost.action for entry in going), budget / PERIOD)
    affordable = int(min(terms.steps_in(_ROUND_LIMIT), GROWTH * terms.most) / each)
    totals = np.zeros((len(going) + 1, 0))
    for count in _FINALS:
        episodes = totals.shape[1] + np.arange(max(min(count, affordable), 1))
        returns, idle = _round(terms, holder, going, budget, episodes, steps)
        totals = np.c_[totals, returns]
        means = totals.mean(axis=1)
        behind = (means.max() - means) / (stake(means.max(), idle) + 1e-300)
        # If the holder leads, nothing speaks for costlier actions. A small lead may hide rare failures.
        if affordable < _FINALS[-1] or means.argmax() == 0 or (behind < NEAR).sum() == 1:
            break
    errors = (totals - totals[0]).std(axis=1) / np.sqrt(max(totals.shape[1] - 1, 1))
    return first_of_the_best([holder, *going], means - errors, idle)


def _window(terms: Terms, budget: int) -> int:
    if terms.payoffs.winnable:  # a slow way to the goal may be the best
        return terms.arena.steps
    affordable = PERIOD * terms.steps_in(_HEAT_LIMIT) / budget
    return min(terms.stride * int(np.clip(affordable, *_WINDOW)), terms.arena.steps)


def _planned(terms: Terms, entry: Entry, budget: int) -> Entry:
    if entry.budget != budget:
        rng = np.random.default_rng(terms.seed)
        entry.policy, entry.budget = entry.method.plan(terms.arena.problem, terms.params, rng, budget), budget
    return entry


def _round(
    terms: Terms, holder: Entry, challengers: list[Entry], budget: int, episodes: np.ndarray, steps: int
) -> tuple[np.ndarray, float]:
    """The returns of the holder and then of each challenger, and the mean return of doing nothing."""
    arena, pay = terms.arena, terms.payoffs
    returns = [arena.play(holder.policy, episodes, steps).returns]
    for entry in challengers:
        # Where steps only cost, an episode that is far behind cannot catch up.
        best = max(each.mean() for each in returns)
        least = best - abs(best) - pay.prize if pay.rate <= 0 and len(episodes) == 1 else -np.inf
        played = arena.play(_planned(terms, entry, budget).policy, episodes, steps, least)
        entry.played = Played(played, episodes, steps)
        returns.append(played.returns)
    return np.array(returns), float(arena.play(arena.idle, episodes, steps).returns.mean())
