"""The paper's policies, (a, s) <- f(theta (a, o, s)), where s is a policy's own state."""

import numpy as np

from abc_envs.sigmoid.plant import sigmoid


def draw_policies(
    count: int, action_size: int, observation_size: int, state_size: int, rng: np.random.Generator
) -> np.ndarray:
    """Matrices theta with N(0, 1) entries, shape (count, action + state, action + observation + state)."""
    shape = count, action_size + state_size, action_size + observation_size + state_size
    return rng.standard_normal(shape, dtype=np.float32)


def policy_inputs(action: np.ndarray, observation: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Join (a, o, s) along the last axis. The first two are broadcast against `states`."""
    actions, seen = action.shape[-1], observation.shape[-1]
    inputs = np.empty((*states.shape[:-1], actions + seen + states.shape[-1]), dtype=np.float32)
    inputs[..., :actions] = action
    inputs[..., actions : actions + seen] = observation
    inputs[..., actions + seen :] = states
    return inputs


def respond(theta: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """f(theta x), shape (..., outputs), for matrices (..., outputs, inputs) and vectors (..., inputs)."""
    return sigmoid(np.matmul(theta, inputs[..., None])[..., 0])


def step_pool(
    theta: np.ndarray, levers: np.ndarray, action: np.ndarray, observation: np.ndarray, states: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Lines 6 and 9 of Algorithm 1 in n envs: one policy acts in each, and every policy's state advances.

    Args:
        theta: All the policies, from `draw_policies`.
        levers: The policy that acts, shape (n,).
        action: The last action really issued, whichever policy chose it, shape (n, action size).
        observation: Shape (n, observation size).
        states: Shape (n, policies, state size).

    Returns:
        The next `action` and `states`.
    """
    size = action.shape[-1]
    inputs = policy_inputs(action[:, None], observation[:, None], states)
    acting = inputs[np.arange(len(levers)), levers]
    return respond(theta[levers, :size], acting), respond(theta[:, size:], inputs)
