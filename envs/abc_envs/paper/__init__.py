"""The five domains of Dimitrakakis and Tziortziotis's "Usable ABC Reinforcement Learning".

Dynamics and priors are the published ones, so that results compare with the paper's Table 1. Each module
has a `SIMULATOR`, the `DEFAULTS` of its true system, and the `BOX` of states that LSPI and UCT discretise.
"""

from abc_envs import registry
from abc_envs.paper import acrobot, cartpole, mountain_car, pendulum, pictures, puddle_world

DOMAINS = {
    "Acrobot": (acrobot, pictures.acrobot),
    "CartPole": (cartpole, pictures.cartpole),
    "MountainCar": (mountain_car, pictures.mountain_car),
    "Pendulum": (pendulum, pictures.pendulum),
    "PuddleWorld": (puddle_world, pictures.puddle_world),
}


def register() -> None:
    """Add the five envs to Gymnasium's registry."""
    for name, (domain, draw) in DOMAINS.items():
        registry.register(f"abc_envs/{name}-v0", domain.SIMULATOR, defaults=domain.DEFAULTS, draw=draw)
