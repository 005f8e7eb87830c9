"""BCRActorCritic's pulls, its generated pool and what a simulator led it to expect."""

from array import array
from collections import Counter
from contextlib import suppress

import numpy as np

from abc_agents.bandit.belief import Forecast, Scores
from abc_agents.bandit.critic import Critic, GaussianCritic
from abc_agents.bandit.growth import Growth
from abc_agents.bandit.linear_pool import LinearPool
from abc_agents.bandit.log import PullLog
from abc_agents.bandit.pacing import Pacing, Pull
from abc_agents.bandit.player import Player
from abc_agents.bandit.pool import Pool
from abc_agents.bandit.sigmoid_pool import SigmoidPool
from abc_agents.bandit.unfinished import Unfinished
from abc_agents.real_env import Task
from abc_agents.storage import Tree
from abc_agents.storage.cache import read_state

_COLUMNS = "policy", "generation", "length", "steps", "score", "ending"
_WORKING_STATE = Player, Critic, GaussianCritic, Scores, Forecast, Pacing, Pull, Growth, Unfinished


def write_pool(pool: Pool) -> Tree:
    if isinstance(pool, LinearPool):
        return {"pool": "linear", "weights": pool.weights, "moments": pool.moments}
    if isinstance(pool, SigmoidPool):
        return {"pool": "sigmoid", "weights": pool.theta}
    return {"pool": "user", "size": len(pool)}


def read_pool(entry: Tree, task: Task) -> Pool | None:
    """None for the user's own policies."""
    match entry["pool"]:
        case "linear":
            return LinearPool(task.observation_space, task.action_space, entry["weights"], entry["moments"])
        case "sigmoid":
            return SigmoidPool(entry["weights"], task.action_space)
        case "user":
            return None
    raise ValueError(f"a pool of no known kind, {entry['pool']!r}")


def write_pulls(player: Player) -> Tree:
    log, forecast = player.log, player.critic.forecast
    columns = dict(zip(_COLUMNS, log.table().T, strict=True))
    length, start = log.earlier or (None, None)
    return {
        "log": {
            name: column if name == "score" else column.astype(np.int32) for name, column in columns.items()
        },
        "under_way": [pull and _write_pull(pull) for pull in player.pulls],
        "paused": bool(player.unfinished.waiting),
        "since": log.since,
        "generations": np.array(
            [log.generations[lever] for lever in range(len(player.critic.scores.counts))]
        ),
        "earlier": start
        and {"length": length, "counts": start.counts, "means": start.means, "squares": start.squares},
        "length": player.length,
        "steps": player.steps,
        "largest_fall": player.unfinished.fall,
        "largest_rise": player.unfinished.rise,
        "forecast": forecast
        and {"mean": forecast.mean, "factors": forecast.factors, "noise": forecast.noise},
        "fit": {"spread": player.critic.spread, "overruled": player.critic.overruled},
        "forecast_steps": player.episode_steps,
    }


def read_pulls(entry: Tree, cache: Tree, known: GaussianCritic | None, pacing: Pacing | None) -> Player:
    """The player in the cache, or else one rebuilt from the log, which has a fresh `pacing`."""
    table = np.column_stack([entry["log"][name] for name in _COLUMNS]).astype(float)
    start, forecast = entry["earlier"], entry["forecast"]
    log = PullLog(
        array("d", table.tobytes()),
        Counter(dict(enumerate(entry["generations"].tolist()))),
        entry["since"],
        start and (start["length"], Scores(start["counts"], start["means"], start["squares"])),
    )
    with suppress(Exception):
        player: Player = read_state(cache["player"], _WORKING_STATE)
        player.critic.known, player.log = known, log
        return player
    critic = Critic(
        Scores.empty(len(entry["generations"])),
        known,
        forecast and Forecast(forecast["mean"], forecast["factors"], forecast["noise"]),
    )
    player = Player(
        critic, entry["length"], pacing, episode_steps=entry["forecast_steps"], steps=entry["steps"]
    )
    player.unfinished = Unfinished(fall=entry["largest_fall"], rise=entry["largest_rise"])
    player.recall(log, [pull and _read_pull(pull) for pull in entry["under_way"]])
    # The last fit may be some pulls old. With it, the summary is the very one that the user saw.
    critic.spread, critic.overruled = entry["fit"]["spread"], entry["fit"]["overruled"]
    if entry["paused"]:
        player.finish()
    return player


def _write_pull(pull: Pull) -> Tree:
    sums = {"steps": pull.steps, "total": pull.total, "settled": pull.settled}
    return {"policy": pull.lever, "length": pull.length, "whole": pull.whole, **sums}


def _read_pull(entry: Tree) -> Pull:
    return Pull(*(entry[key] for key in ("policy", "length", "whole", "steps", "total", "settled")))
