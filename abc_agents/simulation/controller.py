"""Lets a policy act on a real env, whose state it must infer from observations."""

import numpy as np

from abc_agents.core import Policy
from abc_agents.simulation.filter import Filter, Noise, first_guess
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import wrap_angles
from abc_envs.spaces import random_actions

Memory = tuple[np.ndarray, ...]
"""Each env's cloud, (envs, state size, points), and last action, (envs, action size). Empty if unneeded."""

_LEAST_NOISE = 3e-4  # keeps the filter listening to its sensors, in units of each row's scale
_SAME_MODEL = 3e-4
_UNRELATED = 25.0  # the surprise beyond which an observation is not taken to follow from the last
_NO_OUTCOME = np.zeros((0, 1))


class Controller:
    """A policy, and the models and noise levels with which to estimate its state.

    Args:
        params: The models, (parameters, m). The first is followed; the others tell how far it may be off.
        sensor_noise: Standard deviations, or None for none. `state_noise` is the same for each step.
        watchful: Run the filter even if the policy does not need it, to keep `surprise` up to date.

    Attributes:
        surprise: The squared errors of the last prediction in standard deviations, averaged by env.
    """

    def __init__(
        self,
        problem: Problem,
        policy: Policy,
        params: np.ndarray,
        sensor_noise: np.ndarray | None,
        state_noise: np.ndarray | None,
        watchful: bool = False,
    ) -> None:
        self.problem, self.policy, self.params = problem, policy, params
        self.surprise = np.zeros(1)
        self._typical = params[:, :1].copy()
        self._filters: dict[int, Filter] = {}
        self._unclaimed: tuple[np.ndarray, Memory] | None = None  # the last observations, and their memory
        self._direct, self._filtering = True, False
        if problem.model.rewindable and (watchful or policy.reads == "states"):
            survey = problem.survey
            noisy = sensor_noise is not None and (sensor_noise > 1e-3 * survey.observation_scale).any()
            self._direct = policy.reads == "observations" or (problem.sensors.complete and not noisy)
            self._filtering = watchful or not self._direct
        if self._filtering:
            sensors = np.hypot(
                _LEAST_NOISE * survey.observation_scale, 0 if sensor_noise is None else sensor_noise
            )
            doubt = survey.state_scale * np.hypot(_LEAST_NOISE, disagreement(problem, params)[:-1])
            self._noise = sensors, np.ones(2), np.hypot(doubt, 0 if state_noise is None else state_noise)

    def act(
        self,
        observations: np.ndarray,
        memory: Memory | None,
        starts: np.ndarray | None,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, Memory]:
        """Actions, (action size, n), for observations, (observation size, n).

        Args:
            starts: Which envs begin an episode. None is for a caller who tells nothing and hands back no
                memory: an observation then continues the last call's episode if it could have.
        """
        if self._filtering:
            cloud = (
                self._guess(observations) if starts is None else self._follow(observations, memory, starts)
            )
        if self.policy.reads == "observations":
            inputs = observations
        elif self._direct:
            inputs = self.problem.sensors.invert(observations, self._typical)
        else:
            inputs = self._filter(observations.shape[1]).mean(cloud)
        actions = self.policy.act(inputs, rng)
        memory = self._remember(cloud, actions) if self._filtering else ()
        self._unclaimed = (observations.copy(), memory) if memory and starts is None else None
        return actions, memory

    def catch_up(self, observations: list[np.ndarray], actions: list[np.ndarray]) -> Memory | None:
        """The memory of one env after steps that another controller took."""
        memory, starts = None, np.zeros(1, dtype=bool)
        for observation, action in zip(observations, actions, strict=True) if self._filtering else ():
            cloud = self._follow(observation.reshape(-1, 1).astype(float), memory, starts)
            memory = self._remember(cloud, action.reshape(-1, 1).astype(float))
        return memory

    def _guess(self, observations: np.ndarray) -> np.ndarray:
        n, (last, memory) = observations.shape[1], self._unclaimed or (observations, None)
        if last.shape != observations.shape or np.array_equal(last, observations):
            return self._follow(observations, None, np.ones(n, dtype=bool))
        cloud = self._follow(observations, memory, np.zeros(n, dtype=bool))
        return self._restarted(cloud, self.surprise > _UNRELATED, observations, from_reset=False)

    def _follow(self, observations: np.ndarray, memory: Memory | None, starts: np.ndarray) -> np.ndarray:
        n, size = len(starts), self.problem.model.state_size
        tracker, self.surprise = self._filter(n), np.zeros(n)
        if not memory or starts.all():
            # Without a memory, this may be the middle of an episode.
            return tracker.start(first_guess(self.problem, observations, bool(starts.all())), observations)
        clouds, actions = memory
        if len(clouds) != n:
            raise ValueError(f"`state` is for {len(clouds)} env(s), but there are {n} observation(s).")
        cloud = clouds.transpose(1, 2, 0).reshape(size, -1)
        cloud = tracker.advance(cloud, actions.T, observations, _NO_OUTCOME)
        self.surprise = ((tracker.errors[2:] / tracker.deviations[2:]) ** 2).mean(axis=0)
        return self._restarted(cloud, starts | ~np.isfinite(self.surprise), observations, from_reset=True)

    def _restarted(
        self, cloud: np.ndarray, envs: np.ndarray, observations: np.ndarray, from_reset: bool
    ) -> np.ndarray:
        """The cloud, with the flagged envs begun anew from their observations."""
        if not envs.any():
            return cloud
        fresh = self._filter(len(envs)).start(
            first_guess(self.problem, observations, from_reset), observations
        )
        return np.where(np.tile(envs, cloud.shape[1] // len(envs)), fresh, cloud)

    def _remember(self, cloud: np.ndarray, actions: np.ndarray) -> Memory:
        return cloud.reshape(len(cloud), -1, actions.shape[1]).transpose(2, 0, 1), actions.T.copy()

    def _filter(self, n: int) -> Filter:
        if n not in self._filters:
            noise = Noise(*(np.repeat(sd[:, None], n, axis=1) for sd in self._noise))
            self._filters = {n: Filter(self.problem, self._typical, noise)}
        return self._filters[n]


def alike(problem: Problem, params: np.ndarray) -> bool:
    """Whether models, (parameters, m), behave so much the same that they can share a plan."""
    return problem.model.rewindable and bool(disagreement(problem, params).max() < _SAME_MODEL)


def disagreement(problem: Problem, params: np.ndarray) -> np.ndarray:
    """How far models, (parameters, m), differ from the first after one step.

    Returns:
        The root mean square for each row of the state and then the reward, in units of its scale.
    """
    model, survey, m = problem.model, problem.survey, params.shape[1]
    if m == 1:
        return np.zeros(model.state_size + 1)
    rng, states = np.random.default_rng(0), survey.states[:, : 32 if model.slow else 512]
    n = states.shape[1]
    noise = rng.standard_normal((model.noise_size, n)) if model.noisy_steps else None
    outcome = model.step(
        states, random_actions(model.action_space, n, rng), np.repeat(params, n, axis=1), noise
    )
    results = np.vstack([outcome.states, outcome.rewards + outcome.terminated * survey.reward_scale])
    results = results.reshape(-1, m, n)
    gaps = wrap_angles(results[:, 1:] - results[:, :1], model.periodic)
    gaps = np.nan_to_num(gaps / np.r_[survey.state_scale, survey.reward_scale][:, None, None])
    return np.sqrt((gaps.clip(-1, 1) ** 2).mean(axis=(1, 2)))
