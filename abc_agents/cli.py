"""The `abc-agents` command: learn a task whose physics is hidden, and show what that bought."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from abc_agents import ABCThompson
from abc_envs import MODELS
from abc_envs.hidden import make_with_physics, usual_physics


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="abc-agents", description=__doc__)
    tasks = sorted(MODELS.keys() & gym.registry.keys())
    parser.add_argument(
        "task", nargs="?", default="Pendulum-v1", choices=tasks, metavar="task", help="%(choices)s"
    )
    parser.add_argument(
        "--steps", type=_positive, default=100, help="real steps to learn from (default: 100)"
    )
    parser.add_argument("--episodes", type=_positive, default=20, help="episodes to score on (default: 20)")
    parser.add_argument("--seed", type=int, default=0, help="draws the hidden physics, and seeds the agent")
    parser.add_argument(
        "--figure", type=Path, default=Path("abc-agents.png"), help="where to save the figure"
    )
    args = parser.parse_args(argv)
    if not args.figure.parent.is_dir():
        parser.error(f"the folder {args.figure.parent} does not exist")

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
        scores[name] = np.mean([episode_return(player, env, 1000 + i) for i in range(args.episodes)])
        print(f"  {name:<26}{scores[name]:>9.1f}")

    figure = agent.posterior.plot(truth)
    figure.suptitle(f"{args.task}: {figure.get_suptitle()}\n{_in_a_line(scores)}")
    figure.savefig(args.figure, dpi=130)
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


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)
