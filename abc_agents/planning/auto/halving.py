"""Successive halving (Karnin, Koren and Somekh, 2013) among the methods that give a law."""

import numpy as np

from abc_agents.planning.appraisal import Played
from abc_agents.planning.auto.entries import GROWTH, TIE, Entry, Terms, is_lost, stake
from abc_agents.simulation.progress import expecting

COSTLY = 1.0
"""The nominal seconds from which a round waits for the challengers' turn."""

_CHEAP, _PROGRESS = 0.1, 0.03  # a round of more nominal seconds needs a change of this share of the stake
_HOPE = 2.0  # times its last gain, by which a method may trail and still go on
_PATIENCE = 3.0  # nominal seconds, up to which budgets grow while nothing beats doing nothing


def grow(terms: Terms, entries: list[Entry], bar: float = -np.inf, limit: float = np.inf) -> list[Entry]:
    """Budgets grow for the better half, for as long as their returns change and could reach the best.

    Args:
        bar: The return of a rival that is not among these.

    Returns:
        Those that would go on with a budget above `limit`.
    """
    going = entries
    while going := _promising(terms, going, max([bar, *(entry.score for entry in entries if entry.policy)])):
        if min(entry.next for entry in going) > limit:
            break
        for entry in going:
            _advance(terms, entry)
            if is_unbeatable(terms, entry):
                going = [entry]
                break
    return going


def is_unbeatable(terms: Terms, entry: Entry) -> bool:
    """Whether all there is to do is not to fail, and it never does."""
    return terms.payoffs.survival and not entry.played.trial.terminated.any()


def _promising(terms: Terms, entries: list[Entry], best: float) -> list[Entry]:
    kept = [entry for entry in entries if entry.policy and _deserves_more(terms, entry, best)]
    half = sorted(kept, key=lambda entry: -entry.score)[: -(-len(kept) // 2)]
    # One whose return is still moving after two rounds may be about to overtake.
    spared = [entry for entry in kept if entry.patience or entry.spent > terms.least]
    return [entry for entry in entries if not entry.policy or entry in half or entry in spared]


def _deserves_more(terms: Terms, entry: Entry, best: float) -> bool:
    if not terms.least <= entry.next < GROWTH * entry.cost.plan:
        return False
    if entry.spent < entry.patience or (is_lost(best, terms.idle) and entry.next < terms.steps_in(_PATIENCE)):
        return True
    change = abs(entry.gain)  # a return that fell has not settled either
    progress = TIE if entry.next < terms.steps_in(_CHEAP) else _PROGRESS
    return change > progress * stake(entry.score, terms.idle) and entry.score + _HOPE * change >= best


def _advance(terms: Terms, entry: Entry) -> None:
    arena, budget, rng = terms.arena, entry.next, np.random.default_rng([terms.seed, entry.next])
    with expecting(budget):
        if entry.latest and hasattr(entry.method, "refine"):
            entry.latest = entry.method.refine(arena.problem, terms.params, entry.latest, rng, budget)
        else:
            entry.latest = entry.method.plan(arena.problem, terms.params, rng, budget)
    played = Played(arena.play(entry.latest), arena.episodes, arena.steps)
    entry.gain = played.trial.returns.mean() - (entry.score if entry.policy else terms.idle)
    # In a tie, the plan with the larger budget is the likelier to hold in episodes that were not tried.
    if not entry.policy or entry.gain >= -TIE * stake(entry.score, terms.idle):
        entry.policy, entry.played, entry.budget = entry.latest, played, budget
    entry.spent += budget
    entry.next = min(GROWTH * budget, terms.most - entry.spent)
