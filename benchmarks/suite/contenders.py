"""Who competes, on which tasks, and how each is trained."""

from collections.abc import Sequence
from typing import NamedTuple

from gymnasium import spaces

from abc_envs import MODELS
from benchmarks.suite.scoring import Curve
from benchmarks.suite.tasks import System


class Contender(NamedTuple):
    label: str
    colour: str  # from Okabe and Ito's palette, which colour-blind readers can tell apart
    algorithm: str | None = None  # RL Zoo's name, for one of SB3's
    learns: bool = True  # whether it takes real steps


CONTENDERS = {
    "abc": Contender("ABCThompson", "#D55E00"),
    "bcr": Contender("BCRActorCritic", "#E69F00"),
    "ppo": Contender("PPO", "#0072B2", "ppo"),
    "dqn": Contender("DQN", "#009E73", "dqn"),
    "sac": Contender("SAC", "#CC79A7", "sac"),
    "recurrent-ppo": Contender("RecurrentPPO", "#56B4E9", "ppo_lstm"),
    "ppo-default": Contender("PPO in the default simulator", "#0072B2", "ppo", learns=False),
    "ppo-randomised": Contender("PPO across the prior", "#56B4E9", "ppo", learns=False),
    "plan-default": Contender("Planner on default parameters", "#888888", learns=False),
    "plan-true": Contender("Planner on true parameters", "#000000", learns=False),
    "random": Contender("Random actions", "#BBBBBB", learns=False),
}


def applies(name: str, system: System) -> bool:
    """Whether a contender can play a task."""
    env = system.real_env()
    match name:
        case "abc" | "plan-default" | "plan-true":
            return system.has_model
        case "ppo-default" | "ppo-randomised":
            return system.env_id in MODELS
        case "bcr":
            playable = isinstance(env.action_space, spaces.Box | spaces.Discrete)
            return playable and isinstance(env.observation_space, spaces.Box)
        case "dqn":
            return isinstance(env.action_space, spaces.Discrete)
        case "sac":
            return isinstance(env.action_space, spaces.Box)
    return True


def train(name: str, system: System, marks: Sequence[int], curve: Curve) -> None:
    """Train a contender, and add its score at each of `marks` steps to `curve`."""
    # Imported here, so that a process's time includes only what its own contender needs.
    if algorithm := CONTENDERS[name].algorithm:
        from benchmarks.suite import baselines

        simulator = None if CONTENDERS[name].learns else name.removeprefix("ppo-")
        baselines.train(algorithm, system, marks, curve, simulator)
    else:
        from benchmarks.suite import agents

        agents.train(name, system, marks, curve)
