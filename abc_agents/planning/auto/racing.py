"""The order of a race: cheap rounds among laws, the challengers, and then the costly rounds."""

import numpy as np

from abc_agents.planning.auto.challenge import challenge, final
from abc_agents.planning.auto.entries import GROWTH, NEAR, Entry, Terms, first_of_the_best, is_lost
from abc_agents.planning.auto.halving import COSTLY, grow, is_unbeatable


def winner(terms: Terms, entries: list[Entry], idle: Entry) -> Entry:
    """The entries come in the order of what an action costs. `idle` stands for doing nothing."""
    laws = [entry for entry in entries if not entry.cost.action]
    for entry in laws:
        entry.next = max(terms.least, entry.patience // GROWTH**2)

    def best_law() -> Entry:
        tried = [entry for entry in (*laws, idle) if entry.policy]
        return first_of_the_best(tried, [entry.score - _luck(entry, tried) for entry in tried], terms.idle)

    quick = [entry for entry in laws if not entry.patience]
    going = grow(terms, quick, limit=max(terms.steps_in(COSTLY), terms.least))
    if is_unbeatable(terms, holder := best_law()):
        return holder
    if terms.most <= terms.least and not (is_lost(holder.score, terms.idle) or _has_room(terms, holder)):
        return holder  # for a rough plan, that will do
    challenged = holder.policy
    leader = challenge(terms, holder, [entry for entry in entries if entry.cost.action])

    room = _has_room(terms, leader)
    going += [each for each in laws if each.patience and (room or each.needed) and each.next <= terms.most]
    grow(terms, going, bar=leader.score * terms.arena.steps / leader.played.steps)
    if leader is holder:
        return best_law()
    if best_law().policy is challenged:
        return leader
    return final(terms, best_law(), [leader], leader.budget, terms.arena.steps)


def _luck(entry: Entry, tried: list[Entry]) -> float:
    """A late starter has had many tries at the same episodes, so it must lead by a standard error."""
    if not entry.patience:
        return 0.0
    holder = max((other for other in tried if not other.patience), key=lambda other: other.score)
    leads = entry.played.trial.returns - holder.played.trial.returns
    return float(leads.std() / np.sqrt(len(leads) - 1))


def _has_room(terms: Terms, entry: Entry) -> bool:
    """Whether the best reward seen, if every step paid it, would add much to this one's gain."""
    if terms.payoffs.flat or (terms.payoffs.winnable and terms.payoffs.rate <= 0):
        return terms.payoffs.survival
    rewards, steps = entry.played.trial.rewards, entry.played.steps
    discounts = terms.arena.problem.gamma ** np.arange(steps)
    ceiling = discounts.sum() * max(terms.payoffs.rate, np.nanmax(rewards / discounts[: len(rewards), None]))
    return bool(ceiling - entry.score > NEAR * (ceiling - terms.arena.idling.so_far(steps)[-1].mean()))
