"""The sigmoid plant as a task for any RL algorithm."""

from inspect import signature
from typing import Any

from abc_envs.env import SimulatorEnv, env_metadata
from abc_envs.sigmoid.drawing import draw
from abc_envs.sigmoid.plant import Plant
from abc_envs.vector_env import SimulatorVectorEnv


class SigmoidPOMDP(SimulatorEnv):
    """Steer the visible half of a random recurrent network towards a target that only the reward reveals.

    The plant is (o, q) <- f(mu (gain * a, o, q)), where f(x) = 2 / (1 + exp(-x)) - 1 and q is hidden.

    ## Action space
    a, in [-1, 1] ** 10. Values outside are clipped.

    ## Observation space
    o, in [-1, 1] ** 10.

    ## Rewards
    -mean((o - target) ** 2), plus Gaussian noise.

    ## Starting state
    o and q are uniform on [-1, 1].

    ## Episode end
    Truncated after 1,000 steps. It never terminates.

    ## Arguments
    - `instance=0` fixes mu, with N(0, 0.5 ** 2) entries, and the target, with U(-0.5, 0.5) entries.
      `reset(seed=...)` changes only the start and the noise.
    - `action_size=10`, `observation_size=10`, `hidden_size=10`.
    - `noise=0.1` is the reward's standard deviation.
    - `gain=1.0` and `target_0`, `target_1`, ... override the parameters; the other arguments of
      `SimulatorEnv` apply too.

    ## Version history
    - v0: The paper's dynamics. The paper gives no reward that depends on them, so this one is ours.
    """

    metadata = env_metadata(draw)

    def __init__(self, **kwargs: Any) -> None:
        plant = _take_plant(kwargs)
        super().__init__(plant.simulator(), plant.true_params, draw, **kwargs)


class SigmoidPOMDPVectorEnv(SimulatorVectorEnv):
    """Many copies of one `SigmoidPOMDP`, with the same arguments."""

    metadata = env_metadata(draw)

    def __init__(self, **kwargs: Any) -> None:
        plant = _take_plant(kwargs)
        super().__init__(plant.simulator(), plant.true_params, draw, **kwargs)


def _take_plant(kwargs: dict[str, Any]) -> Plant:
    """Remove the plant's own arguments from `kwargs`, and draw it."""
    return Plant.draw(
        **{name: kwargs.pop(name) for name in signature(Plant.draw).parameters if name in kwargs}
    )
