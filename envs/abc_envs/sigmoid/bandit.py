"""The paper's Figure 1: the plant and a pool of policies, as the critic sees them."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from abc_envs.env import env_metadata
from abc_envs.sigmoid.drawing import draw
from abc_envs.sigmoid.plant import Plant, advance, check_count, unit_box
from abc_envs.sigmoid.policies import PolicyBatch, draw_policies, respond

# A closed loop can have several attractors, so h averages over starts as well as time.
_STARTS, _SETTLING_STEPS, _SCORED_STEPS = 8, 50, 150


class SigmoidBandit(gym.Env[np.ndarray, Any]):
    """A bandit whose levers are random recurrent policies that drive the plant of `SigmoidPOMDP`.

    ## Action space
    Discrete(300): the policy that acts for this step. Every policy's state advances with its action.

    ## Observation space
    The plant's observation, in [-1, 1] ** 10. It says nothing about the reward.

    ## Rewards
    h(lever) plus Gaussian noise, where h is that policy's long-run mean reward in `SigmoidPOMDP`.
    The attribute `means` holds h, for measuring regret.

    ## Starting state
    The plant's state, the last action and the policies' states are uniform on [-1, 1].

    ## Episode end
    Truncated after 1,000 steps. It never terminates.

    ## Arguments
    - `levers=300` policies with N(0, 1) weights, each with `policy_state_size=10` variables of its own.
    - `instance`, `action_size`, `observation_size`, `hidden_size` and `noise`, as for `SigmoidPOMDP`.
      `instance` fixes the policies too.

    ## Version history
    - v0: The paper's experiment. The paper leaves h and all the distributions open.
    """

    metadata = env_metadata(draw)

    def __init__(
        self,
        *,
        instance: int = 0,
        levers: int = 300,
        policy_state_size: int = 10,
        render_mode: str | None = None,
        **settings: Any,
    ) -> None:
        check_count("levers", levers, 1)
        check_count("policy_state_size", policy_state_size, 0)
        self.plant = plant = Plant.draw(instance, **settings)
        rng = np.random.default_rng(np.random.SeedSequence(instance, spawn_key=tuple(b"levers")))
        self.theta = draw_policies(levers, plant.action_size, len(plant.target), policy_state_size, rng)
        self._policies = PolicyBatch(self.theta, plant.action_size)
        self.means = long_run_rewards(plant, self.theta, rng)
        self.action_space = spaces.Discrete(levers)
        self.observation_space = unit_box(len(plant.target))
        self.render_mode = render_mode

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1.0, 1.0, len(self.plant.mu))
        self._action = self.np_random.uniform(-1.0, 1.0, (1, self.plant.action_size))
        self._policy_states = self.np_random.uniform(-1.0, 1.0, (1, *self._policies.state_shape)).astype(
            np.float32
        )
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if (lever := int(action)) not in range(len(self.means)):
            raise ValueError(f"The action {action} is not in {self.action_space}.")
        self._action, self._policy_states = self._policies.step(
            [lever], self._action, self._observe()[None], self._policy_states
        )
        self.state = advance(self.plant.mu, self.state, self._action[0])
        reward = self.np_random.normal(self.means[lever], self.plant.noise)
        return self._observe(), float(reward), False, False, {}

    def render(self) -> Any:
        return draw(self.state, (1.0, *self.plant.target)) if self.render_mode else None

    def _observe(self) -> np.ndarray:
        return self.state[: len(self.plant.target)].astype(np.float32)


def long_run_rewards(plant: Plant, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each policy's mean reward when it alone drives the plant, shape (policies,)."""
    size, seen = plant.action_size, len(plant.target)
    total = np.zeros(len(theta))
    for _ in range(_STARTS):
        state = rng.uniform(-1.0, 1.0, (len(plant.mu), len(theta)))
        outputs = rng.uniform(-1.0, 1.0, theta.shape[:2])
        for t in range(_SETTLING_STEPS + _SCORED_STEPS):
            outputs = respond(theta, outputs[:, :size], state[:seen].T, outputs[:, size:])
            state = advance(plant.mu, state, outputs[:, :size].T)
            if t >= _SETTLING_STEPS:
                total += plant.rewards(state)
    return total / (_STARTS * _SCORED_STEPS)
