"""Lets a policy act on a real env, whose state it must infer from observations."""

import math
import zlib
from functools import cached_property
from typing import NamedTuple

import numpy as np

from abc_agents.core import Context, Filter, Memory, Policy
from abc_agents.simulation.comparison import disagreement
from abc_agents.simulation.cubature import CubatureFilter, Noise, first_guess
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import in_turn, under, wrap_angles

# The first three are in units of each row's scale.
_LEAST_NOISE = 3e-4  # keeps the filter listening to its sensors
_EXACT = 1e-3  # sensors that are less noisy need no filter
_MODEL_ERROR = 0.05  # in one step, where there is no filter to tell
_UNRELATED = 25.0  # the surprise beyond which an observation is not taken to follow from the last
_NOISE_DRAWS = 16


class _Carried(NamedTuple):
    """The head of a controller's memory. If the policy has a memory, its stamp and that follow."""

    time: np.ndarray  # (n,), of the last step
    belief: np.ndarray  # (state size, points, n): the filter's cloud, or one exact state, or no points
    actions: np.ndarray  # (action size, n), those taken then
    seen: np.ndarray  # (channels, n), the latest reading of each, inputs included


_HEAD = len(_Carried._fields)


class Controller:
    """A policy, and the models and noise levels with which to estimate its state.

    Args:
        params: The models, (parameters, m). The first is followed; the others tell how far it may be off.
        sensor_noise: Standard deviations, or None for none. `state_noise` is the same for each step.
        watchful: Keep `surprise` up to date, even if the policy needs no estimate of the state.
        seed: That of the plan. With `params`, it tells this policy's memory from that of an earlier one.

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
        seed: object = None,
    ) -> None:
        self.problem, self.policy, self.params = problem, policy, params
        self.surprise = np.zeros(1)
        self._typical = params[:, :1].copy()
        self._stamp = zlib.crc32(params.tobytes() + repr(seed).encode())
        self._filters: dict[int, Filter] = {}
        self._unclaimed: tuple[bytes, Memory] | None = None  # the last observations, and their memory
        self._channels, self._holds = problem.model.channels, bool(problem.gauges.held.any())
        self._exact = self._filtering = False
        self._watchful = watchful and problem.model.rewindable
        if problem.model.rewindable and (watchful or policy.reads == "states" or not policy.frozen):
            survey = problem.survey
            noisy = sensor_noise is not None and (sensor_noise > _EXACT * survey.observation_scale).any()
            self._exact = problem.sensors.complete and not (noisy or problem.gauges.crude)
            self._filtering = not self._exact
        if self._filtering or self._watchful:
            sensors = np.hypot(
                _LEAST_NOISE * survey.observation_scale, 0 if sensor_noise is None else sensor_noise
            )
            doubt = survey.state_scale * np.hypot(_LEAST_NOISE, disagreement(problem, params)[:-1])
            self._noise = sensors, np.hypot(doubt, 0 if state_noise is None else state_noise)

    def act(
        self,
        observations: np.ndarray,
        memory: Memory | None,
        starts: np.ndarray | None,
        rng: np.random.Generator,
        preview: np.ndarray | None = None,
    ) -> tuple[np.ndarray, Memory]:
        """Actions, (action size, n), for observations of all channels, (channels, n). NaN is a missing one.

        Args:
            starts: Which envs begin an episode. None is for a caller who tells nothing and hands back no
                memory: an observation then continues the last call's episode if it could have. A frozen
                policy that needs no filter is spared that check, and is always told time 0.
            preview: See `Context`. By default, the observations' own inputs.
        """
        n, asked, anonymous = observations.shape[1], observations.tobytes(), starts is None
        missing = math.isnan(np.vdot(observations, observations))
        unclaimed = anonymous and (self._filtering or missing or not self.policy.frozen)
        if unclaimed and self._unclaimed and len(self._unclaimed[0]) == len(asked):
            last, memory = self._unclaimed
            if last == asked and not (missing or self.problem.gauges.crude or self._at_rest(memory)):
                return _Carried(*memory[:_HEAD]).actions, memory  # the same question gets the same answer
        if memory and len(memory[0]) != n:
            raise ValueError(f"`state` is for {len(memory[0])} env(s), but there are {n} observation(s).")

        seen = self._filled(observations, memory, starts) if missing else observations.copy()
        inputs = self._parts(seen)[0]
        if self._filtering:
            belief, starts = self._follow(observations, memory, starts)
            states = self._filter(n).mean((belief,))
        else:
            states = self._inverted(seen)
            belief = states[:, None]
            if unclaimed and memory:
                starts = (
                    self._surprise(memory, seen, _MODEL_ERROR * self.problem.survey.observation_scale)
                    > _UNRELATED
                )
            elif self._watchful and memory:
                self.surprise = self._surprise(memory, seen, *self._noise)
            elif self._watchful:
                self.surprise = np.zeros(n)
        time = memory[0] + 1 if memory else np.zeros(n, dtype=int)
        if memory and starts is not None:
            time[starts] = 0

        own = memory[_HEAD + 1 :] if memory and memory[_HEAD:] and memory[_HEAD][0] == self._stamp else ()
        preview = inputs[None] if preview is None and inputs is not None else preview
        shown = states if self.policy.reads == "states" else seen
        actions, own = self.policy.act(shown, own, Context(time, preview), rng)
        memory = (time, belief, actions, seen, *((np.full(n, self._stamp), *own) if own else ()))
        self._unclaimed = (asked, memory) if anonymous else None
        return actions, memory

    @staticmethod
    def applied(memory: Memory, actions: np.ndarray) -> Memory:
        """The memory, given that these actions, (action size, n), were taken in place of those advised."""
        return *_Carried(*memory[:_HEAD])._replace(actions=actions), *memory[_HEAD:]

    def catch_up(self, observations: list[np.ndarray], actions: list[np.ndarray], skipped: int = 0) -> Memory:
        """The memory of one env after steps that another controller took, after `skipped` earlier ones."""
        memory: Memory = ()
        for time, step in enumerate(zip(observations, actions, strict=True), skipped):
            observation, action = (part.reshape(-1, 1).astype(float) for part in step)
            belief, going_on = np.zeros((0, 0, 1)), np.zeros(1, dtype=bool)
            seen = self._filled(observation, memory, going_on) if np.isnan(observation).any() else observation
            if self._filtering:
                belief, _ = self._follow(observation, memory, going_on)
            memory = np.array([time]), belief, action, seen
        if memory and not self._filtering:
            memory = tuple(_Carried(*memory)._replace(belief=self._inverted(seen)[:, None]))
        return memory

    def _inverted(self, observations: np.ndarray) -> np.ndarray:
        """The states that exact sensors show, or no rows."""
        if not self._exact:
            return observations[:0]
        inputs, measured = self._parts(observations)
        return self.problem.sensors.invert(measured, under(self._typical, inputs))

    def _parts(self, observations: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
        """The known inputs, if there are any, and the measured channels."""
        if not self._channels.inputs:
            return None, observations
        return observations[self._channels.inputs], observations[self._channels.measured]

    def _filled(
        self, observations: np.ndarray, memory: Memory | None, starts: np.ndarray | None
    ) -> np.ndarray:
        """For a missing reading: what an exact state predicts, else the last one, else a start's."""
        model, (inputs, _) = self.problem.model, self._parts(observations)
        params = under(self._typical, inputs)
        usual = np.zeros((len(self._channels.measured), 1))
        if model.rewindable:
            usual = model.observe(self.problem.survey.starts[:, :1], params)
        if memory:
            last = _Carried(*memory[:_HEAD])
            before, expected = self._parts(last.seen)
            if self._exact:
                states, then = self._inverted(last.seen), under(self._typical, before)
                expected = model.observe(model.step(states, last.actions, then).states, params)
            usual = np.where(np.isfinite(expected) & (True if starts is None else ~starts), expected, usual)
        filled = observations.copy()
        filled[self._channels.measured] = usual
        return np.where(np.isnan(observations), filled, observations)

    def _follow(
        self, observations: np.ndarray, memory: Memory | None, starts: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The filter's new belief, and which envs begin an episode, which it guesses if it is not told."""
        n, (inputs, measured) = observations.shape[1], self._parts(observations)
        tracker, self.surprise = self._filter(n), np.zeros(n)

        def begin(from_reset: bool) -> np.ndarray:
            return tracker.start(first_guess(self.problem, measured, from_reset, inputs), measured, inputs)[
                0
            ][0]

        last, told = _Carried(*memory[:_HEAD]) if memory else None, starts is not None
        if last is None or last.belief.shape[1] <= 1 or (starts is not None and starts.all()):
            # Without a cloud to go on from, this may be the middle of an episode.
            return begin(starts is None or bool(starts.all())), starts
        before, earlier = self._parts(last.seen)
        readings = np.full((1, 2 + len(measured), n), np.nan)  # `predict` is told no reward
        readings[0, 2:] = self.problem.gauges.fresh(measured.T, earlier.T).T if self._holds else measured
        both = None if inputs is None else np.array([before, inputs])
        (belief,), (errors, deviations) = tracker.run((last.belief,), last.actions[None], readings, both)
        self.surprise = np.square(errors[0, 2:] / deviations[0, 2:]).sum(axis=0) / len(measured)
        starts = self.surprise > _UNRELATED if starts is None else starts
        if (anew := starts | ~np.isfinite(self.surprise)).any():
            belief = np.where(anew, begin(told), belief)
        return belief, starts

    def _surprise(
        self, memory: Memory, observations: np.ndarray, sensors: np.ndarray, steps: np.ndarray | None = None
    ) -> np.ndarray:
        """Like the filter's, where the last state is known exactly. Without a state, there is none.

        Args:
            sensors: Standard deviations for each measured channel. `steps` has them for the state.
        """
        if not self._exact:
            return np.zeros(observations.shape[1])
        model, survey, last = self.problem.model, self.problem.survey, _Carried(*memory[:_HEAD])
        n, noise, (inputs, measured) = observations.shape[1], None, self._parts(observations)
        if len(survey.noise_rows):
            noise = self._draws[model.state_size :].repeat(n, axis=1)
        then = under(self._typical, self._parts(last.seen)[0])
        after = model.step(last.belief[:, 0], last.actions, then, noise).states
        if steps is not None:
            after = in_turn(after, _NOISE_DRAWS * n) + steps[:, None] * self._draws[: len(steps)].repeat(
                n, axis=1
            )
        errors = (
            model.observe(after, under(self._typical, inputs)).reshape(len(measured), -1, n)
            - measured[:, None]
        )
        errors = wrap_angles(errors, self.problem.sensors.angle_channels)
        variances = sensors[:, None] ** 2 + errors.var(axis=1)
        return np.nan_to_num((errors.mean(axis=1) ** 2 / variances).mean(axis=0), nan=np.inf)

    @cached_property
    def _draws(self) -> np.ndarray:
        """Mirrored standard normals, for errors in the state and then for the model's own noise."""
        model = self.problem.model
        half = np.random.default_rng(0).standard_normal(
            (model.state_size + model.noise_size, _NOISE_DRAWS // 2)
        )
        return np.c_[half, -half]

    def _at_rest(self, memory: Memory) -> bool:
        """Whether the model expects the last observations again, as it does in a dead time."""
        model, last = self.problem.model, _Carried(*memory[:_HEAD])
        if not last.belief.size:  # there is no telling
            return True
        states, params = last.belief.mean(axis=1), under(self._typical, self._parts(last.seen)[0])
        after = model.step(states, last.actions, params).states
        now, then = (model.observe(each, params).astype(np.float32) for each in (states, after))
        return np.array_equal(now, then)

    def _filter(self, n: int) -> Filter:
        if n not in self._filters:
            noise = Noise(*(np.repeat(sd[:, None], n, axis=1) for sd in self._noise))
            self._filters = {n: CubatureFilter(self.problem, self._typical, noise)}
        return self._filters[n]
