"""The `abc-agents` command: learn a task whose physics is hidden, and show what that bought."""

import argparse
import io
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from abc_agents import ABCThompson
from abc_envs import MODELS
from abc_envs.hidden import make_with_physics, usual_physics

_FIRST_SCORED_SEED = 1000  # far from the usual values of --seed, so that scored starts are new
_DPI = 130  # legible at the width of a laptop's screen


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="abc-agents", description=__doc__)
    tasks = sorted(MODELS.keys() & gym.registry.keys())
    parser.add_argument(
        "task", nargs="?", default="Pendulum-v1", choices=tasks, metavar="task", help="%(choices)s"
    )
    parser.add_argument(
        "--steps", type=_at_least(1), default=100, help="real steps to learn from (default: 100)"
    )
    parser.add_argument(
        "--episodes", type=_at_least(1), default=20, help="episodes to score on (default: 20)"
    )
    parser.add_argument(
        "--seed", type=_at_least(0), default=0, help="draws the hidden physics, and seeds the agent"
    )
    parser.add_argument(
        "--figure", type=_figure_path, default="abc-agents.png", help="where to save the figure"
    )
    args = parser.parse_args(argv)

    prior = MODELS[args.task].prior
    drawn = prior.sample(1, np.random.default_rng(args.seed))[prior.unknown_rows, 0]
    truth = dict(zip(prior.unknown, drawn.tolist(), strict=True))
    env = make_with_physics(args.task, truth)
    print(f"{args.task} with hidden {', '.join(truth)}. The first run compiles, which takes a few seconds.")
    agent = ABCThompson(seed=args.seed).learn(env, total_timesteps=args.steps, progress_bar=True)
    print(f"\n{agent.posterior.summary(truth)}\n")

    players = {
        "default parameters": ABCThompson(env, prior=usual_physics(args.task), seed=args.seed),
        f"learned from {args.steps} steps": agent,
        "true parameters": ABCThompson(env, prior=truth, seed=args.seed),
    }
    print(f"Mean return over {args.episodes} episodes, planning on the")
    scores = {}
    for name, player in players.items():
        scores[name] = np.mean(
            [episode_return(player, env, _FIRST_SCORED_SEED + i) for i in range(args.episodes)]
        )
        print(f"  {name:<26}{scores[name]:>9.1f}")

    figure = agent.posterior.plot(truth)
    figure.suptitle(f"{args.task}: {figure.get_suptitle()}\n{_in_a_line(scores)}")
    figure.savefig(args.figure, dpi=_DPI)
    print(f"\nSaved {args.figure}")


def episode_return(agent: Any, env: gym.Env, seed: int) -> float:
    """The return of one episode of an SB3-style model's best policy, from `env.reset(seed=seed)`."""
    observation, state, total, done = env.reset(seed=seed)[0], None, 0.0, False
    while not done:
        action, state = agent.predict(observation, state, deterministic=True)
        observation, reward, terminated, truncated, _ = env.step(action)
        total, done = total + float(reward), terminated or truncated
    return total


def _in_a_line(scores: Mapping[str, Any]) -> str:
    return "Return: " + ",  ".join(f"{name} {score:.0f}" for name, score in scores.items())


def _at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return integer


def _figure_path(text: str) -> Path:
    """The file that Matplotlib would write, once its format and its place have been tried."""
    from matplotlib.figure import Figure

    path = Path(text)
    try:
        if path.is_dir() or text.endswith(("/", os.sep)):
            raise ValueError("it is a folder, so add a file name")
        if not path.suffix:
            path = path.with_suffix(".png")
        trial = Figure()
        trial.suptitle("Title")  # some formats need other programs, but only for text
        trial.savefig(io.BytesIO(), format=path.suffix[1:])
        is_new = not os.path.lexists(path)
        path.open("ab").close()
        if is_new:
            path.unlink()
    except (OSError, ValueError, RuntimeError) as error:
        raise argparse.ArgumentTypeError(f"cannot write {text}: {error}") from error
    return path
