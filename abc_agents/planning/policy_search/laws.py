"""Linear laws on normalised inputs, as in Augmented Random Search (Mania, Guy and Recht, 2018)."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from abc_agents.core import Reads
from abc_agents.planning.scenarios import nearest_actions
from abc_agents.simulation.policy import Law
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import mean_state, wrap_angles
from abc_envs.spaces import ActionSpace, action_bounds, random_actions, size

_SURVEY_WEIGHT = 100.0  # the steps that the survey counts for, beside those of the search
_LEAST_SCALE = 0.05  # of the survey's, so that an input that seldom moves gets no huge gain
_PROBES = 8  # states at which a row is shifted
_NO_EFFECT = 1e-6  # of a row's scale


@dataclass(frozen=True, eq=False)
class StateLaw(Law):
    """The action nearest to `offset + gains @ (inputs - centre)`. It may hold a law for each column.

    Attributes:
        samples: In each round of the lookahead that paid around it, or 0 if none did.
        search: Where the search that found it had got to. It is not saved.
    """

    action_space: ActionSpace
    periodic: tuple[int, ...]
    centre: np.ndarray  # (input size, 1)
    gains: np.ndarray  # (laws, action size, input size)
    offset: np.ndarray  # (laws, action size)
    samples: int = 0
    search: Any = field(default=None, repr=False)

    def choose(self, inputs: np.ndarray) -> np.ndarray:
        return self.limited(self.wanted(self.errors(inputs)))

    def errors(self, inputs: np.ndarray) -> np.ndarray:
        """From the centre, with a row for each column of `inputs`."""
        errors = inputs - self.centre
        return np.ascontiguousarray((wrap_angles(errors, self.periodic) if self.periodic else errors).T)

    def wanted(self, errors: np.ndarray, laws: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Actions before their limits, (action size, n)."""
        # Summed along rows, so that a column's rounding does not depend on how many others there are.
        return (self.offset[laws] + (self.gains[laws] * errors[:, None]).sum(axis=2)).T

    def limited(self, wanted: np.ndarray) -> np.ndarray:
        return nearest_actions(self.action_space, wanted, *action_bounds(self.action_space))


class ObservationLaw(StateLaw):
    """The same law on observations, which needs no estimate of the state."""

    reads: ClassVar[Reads] = "observations"


class Moments(NamedTuple):
    """Of the inputs met so far."""

    steps: float
    mean: np.ndarray  # (input size,)
    variance: np.ndarray

    def including(self, steps: float, sums: np.ndarray, squares: np.ndarray) -> Moments:
        """With more inputs, whose sums and sums of squares are measured from the present mean."""
        total = self.steps + steps
        shift = sums / total
        return Moments(total, self.mean + shift, (self.steps * self.variance + squares) / total - shift**2)


class Family:
    """The laws to search. Weights act on normalised inputs and a constant, in halves of the action's range.

    Attributes:
        shape: Of a law's weights.
        surveyed: The moments to begin with.
    """

    def __init__(self, problem: Problem, params: np.ndarray) -> None:
        model, survey = problem.model, problem.survey
        self._space = model.action_space
        if _observations_suffice(problem, params):
            self._kind, self._periodic = ObservationLaw, ()  # type: tuple[type[StateLaw], tuple[int, ...]]
            starts, scale = model.observe(survey.starts, params[:, :1]), survey.observation_scale
        else:
            self._kind, self._periodic = StateLaw, model.periodic
            starts, scale = survey.starts, survey.state_scale
        self.shape = size(self._space), len(scale) + 1
        centre = np.nan_to_num(mean_state(starts, self._periodic)[:, 0])
        self.surveyed = Moments(_SURVEY_WEIGHT, centre, scale**2)

    def laws(self, weights: np.ndarray, moments: Moments) -> StateLaw:
        """For weights of shape (dimension, laws)."""
        low, high = (bound[:, 0] for bound in action_bounds(self._space))
        scale = np.sqrt(np.maximum(moments.variance, _LEAST_SCALE**2 * self.surveyed.variance))
        scaled = np.ascontiguousarray(weights.T).reshape(-1, *self.shape) * ((high - low) / 2)[:, None]
        gains, offset = scaled[..., :-1] / scale, scaled[..., -1] + (low + high) / 2
        return self._kind(self._space, self._periodic, moments.mean[:, None], gains, offset)


def _observations_suffice(problem: Problem, params: np.ndarray) -> bool:
    """Whether they are as many as the state's rows that matter. A walker's place on its track does not."""
    model, survey = problem.model, problem.survey
    if model.observes_state or model.channels.inputs:
        return False
    if (spare := model.state_size - size(model.observation_space)) <= 0:
        return True
    states, typical = survey.states[:, :_PROBES], params[:, :1]
    actions = random_actions(model.action_space, states.shape[1], np.random.default_rng(0))
    scale = np.r_[survey.observation_scale, survey.reward_scale][:, None]

    def results(shift: np.ndarray) -> np.ndarray:
        after, rewards, _ = model.step(states + shift[:, None], actions, typical)
        return np.vstack([model.observe(after, typical), rewards]) / scale

    usual = results(np.zeros(model.state_size))
    inert = [np.abs(results(shift) - usual).max() < _NO_EFFECT for shift in np.diag(survey.state_scale)]
    return sum(inert) >= spare
