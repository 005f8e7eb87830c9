"""The paper's policies, (a, s) <- f(theta (a, o, s)), where s is a policy's own state."""

import numpy as np

from abc_envs.sigmoid.plant import sigmoid


def draw_policies(
    count: int, action_size: int, observation_size: int, state_size: int, rng: np.random.Generator
) -> np.ndarray:
    """Matrices theta with N(0, 1) entries, shape (count, action + state, action + observation + state)."""
    shape = count, action_size + state_size, action_size + observation_size + state_size
    return rng.standard_normal(shape, dtype=np.float32)


def respond(theta: np.ndarray, action: np.ndarray, observation: np.ndarray, state: np.ndarray) -> np.ndarray:
    """The next (a, s), shape (n, action + state), for one matrix or n of them. The rest have n rows."""
    inputs = np.concatenate((action, observation, state), axis=1, dtype=np.float32)
    return sigmoid(np.matmul(theta, inputs[..., None])[..., 0])


class PolicyBatch:
    """All the policies from `draw_policies`, laid out so that a step is two products over the whole pool."""

    def __init__(self, theta: np.ndarray, action_size: int) -> None:
        self._acting, remembering = theta[:, :action_size], theta[:, action_size:].T
        common = len(remembering) - remembering.shape[1]  # a and o, which are the same for every policy
        self._from_common = remembering[:common].reshape(common, -1).copy()
        self._from_own = remembering[common:].copy()
        self.state_shape = remembering.shape[1:]

    def step(
        self, levers: list[int], action: np.ndarray, observation: np.ndarray, states: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Lines 6 and 9 of Algorithm 1 in n envs: one policy acts in each, and every policy's state advances.

        Args:
            levers: The policy that acts in each env.
            action: The last action really issued, whichever policy chose it, shape (n, action size).
            observation: Shape (n, observation size).
            states: Shape (n, state size, policies).

        Returns:
            The next `action` and `states`.
        """
        common = np.concatenate((action, observation), axis=1, dtype=np.float32)
        drive = np.einsum("iok,nik->nok", self._from_own, states)
        drive += common.dot(self._from_common).reshape(drive.shape)
        chosen = [
            self._acting[lever].dot(np.concatenate((common[env], states[env, :, lever])))
            for env, lever in enumerate(levers)
        ]
        return sigmoid(np.array(chosen)), sigmoid(drive)
