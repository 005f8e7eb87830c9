"""Checks that a history's policies can be played again, and are the ones that gathered it.

Simulated under the wrong policy, a history gives a posterior that is narrow and wrong.
"""

import numpy as np
from gymnasium import spaces
from scipy import stats

from abc_agents.core import Context
from abc_agents.inference.history import Episode, History, thinned
from abc_agents.inference.regression import explained_squares
from abc_agents.simulation.policy import RandomPolicy, UsersPolicy
from abc_envs.spaces import ActionSpace, action_bounds

_FALSE_ALARMS = 1e-7  # for each test; a refusal of good data must be very rare
_TESTED_STEPS = 10_000
_ASKED_STEPS, _REPEATS = 50, 20  # a policy is asked about some steps again and again, to see if it is random
_ROUNDING, _SLIPS = 0.01, 0.1  # of the action's range; and the share of steps, such as ties, that may differ
_NEEDED = "Rejection and SMC simulate each episode under the policy that gathered it"


def check_complete(history: History) -> None:
    """Whole episodes are compared with simulated ones, which have no gaps and even steps."""
    for episode in history:
        gaps = any(
            part is not None and np.isnan(part).any() for part in (episode.observations, episode.rewards)
        )
        if gaps or episode.intervals is not None:
            raise ValueError(
                "Rejection and SMC cannot take missing readings or uneven steps. The default sampler can, "
                "if the simulator's state can be set."
            )


def check_policies(history: History, space: ActionSpace) -> None:
    """Raise unless every episode can be played again."""
    for index, episode in enumerate(history):
        if episode.policy is None:
            raise ValueError(
                f"{_NEEDED}, but the policy of episode {index} is unknown, or was code that was not saved. "
                "Give the episodes to a new agent with `observe(..., policy=...)`."
            )
        if isinstance(episode.policy, UsersPolicy) and _plays_otherwise(episode, episode.policy, space):
            raise ValueError(
                f"{_NEEDED}, but the one named for episode {index} does not choose its actions. A model is "
                "asked for its deterministic action, without a memory. If it explored at random, pass a "
                "function that does: `lambda obs: model.predict(obs)[0]`."
            )
    supposed = [episode for episode in history if isinstance(episode.policy, RandomPolicy) and len(episode)]
    if supposed and (flaw := _why_not_random(thinned(supposed, _TESTED_STEPS), space)):
        raise ValueError(
            f"{_NEEDED}. None was named, and it cannot have been uniformly random play: the actions {flaw}. "
            "Name it with `observe(..., policy=...)`. The default sampler needs no policy, but takes only "
            "continuous priors and a simulator whose state can be set."
        )


def _plays_otherwise(episode: Episode, policy: UsersPolicy, space: ActionSpace) -> bool:
    """Whether a policy always answers the episode's observations alike, and often not as recorded."""
    sample, (low, high) = episode.part(0, _ASKED_STEPS), action_bounds(space)
    seen = np.tile(sample.observations[:-1].T, _REPEATS)
    answers = policy.act(seen, (), Context(), np.random.default_rng(0))[0]
    answers = answers.clip(low, high).reshape(len(low), _REPEATS, -1)
    wrong = (np.abs(answers[:, 0] - sample.actions.T) > _ROUNDING * (high - low)).any(axis=0)
    return bool(wrong.sum() > 2 + _SLIPS * len(sample) and np.allclose(answers, answers[:, :1], atol=1e-5))


def _why_not_random(history: History, space: ActionSpace) -> str | None:
    low, high = action_bounds(space)
    actions = np.vstack([episode.actions for episode in history])
    clues = np.vstack([np.c_[e.observations[:-1], np.vstack([low.T, e.actions[:-1]])] for e in history])
    clues -= clues.mean(axis=0)
    clues /= np.maximum(np.abs(clues).max(axis=0), 1e-300)
    n, discrete = len(actions), isinstance(space, spaces.Discrete)
    for column, least, most in zip(actions.T, low[:, 0], high[:, 0], strict=True):
        if least == most:
            continue
        if isinstance(space, spaces.Discrete):
            counts = np.bincount((column - least).astype(int))
            evenness = space.n * stats.binom.sf(counts.max() - 1, n, 1 / space.n)
            if len(counts) < space.n or not counts.all():
                evenness = min(evenness, space.n * (1 - 1 / space.n) ** n)
        else:
            evenness = stats.kstest(column, "uniform", (least, most - least)).pvalue
        if evenness < _FALSE_ALARMS:
            return "are not spread evenly over the action space"
        target = column - column.mean()
        explained, rank = explained_squares(clues, target)
        if 0 < rank < n - 1 and target.any():
            share = explained / (target @ target)
            # Discrete actions can be fitted exactly by chance, so they get the more lenient test.
            chance = (
                stats.chi2.sf(n * share, rank)
                if discrete
                else stats.beta.sf(share, rank / 2, (n - 1 - rank) / 2)
            )
            if chance < _FALSE_ALARMS:
                return "can be predicted from the observations or from the action before"
    return None
