"""RL Zoo's own `train` and `enjoy`, with both agents: `python -m abc_agents.zoo train --algo abc ...`."""

import sys
from importlib import import_module
from typing import Any

from abc_agents import ABCThompson, BCRActorCritic

ALGOS: dict[str, Any] = {"abc": ABCThompson, "bcr": BCRActorCritic}

hyperparams = {"default": {"policy": "unused", "n_timesteps": 1000}}
"""What the Zoo reads unless given a `--conf-file`. The agents ignore `policy`, but resuming needs one."""


def main() -> None:
    """Run the Zoo's command that `sys.argv` names."""
    command = sys.argv.pop(1) if len(sys.argv) > 1 else None
    if command not in ("train", "enjoy"):
        sys.exit("Usage: python -m abc_agents.zoo {train,enjoy} --algo {abc,bcr} [RL Zoo's options]")
    try:
        import_module("rl_zoo3").ALGOS.update(ALGOS)
        run = getattr(import_module(f"rl_zoo3.{command}"), command)
    except ModuleNotFoundError as error:
        sys.exit(f"{error}. Install RL Zoo with: pip install rl_zoo3 requests")
    if command == "train" and ALGOS.keys() & {word.removeprefix("--algo=") for word in sys.argv}:
        sys.argv[1:1] = ["--conf-file", "abc_agents.zoo"]  # first, so that the user's own wins
    run()


if __name__ == "__main__":
    main()
