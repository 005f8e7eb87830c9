"""The vocabulary of the package, as protocols. Read this first.

    data → Filter → Target → Sampler → draws of a Model's parameters → Planner → Policy → action

Arrays hold one row for each variable and one column for each particle. One with fewer columns repeats:
particle `i` reads column `i % columns`. Known inputs, such as the weather, are the last rows of `params`.
Effort is counted in model steps and never timed, so a seed fixes every result.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np

from abc_envs.compiled import Outcome

if TYPE_CHECKING:
    from gymnasium import spaces

    from abc_agents.inference.history import History
    from abc_agents.inference.particles import Particles
    from abc_agents.simulation.problem import Problem
    from abc_envs.channels import Channels
    from abc_envs.spaces import ActionSpace

Memory = tuple[np.ndarray, ...]
"""What a policy or a filter carries from step to step. The last axis of each array is the particles'."""

Reads = Literal["states", "observations"]


class Model(Protocol):
    """A simulator run on many particles at once. The same arguments always give the same result.

    Attributes:
        channels: Their names, and which are known inputs. `observation_space` is that of the others.
        state_size: Rows in a state.
        noise_size: Rows in `noise`, which holds standard-normal draws.
        noisy_steps: Whether steps may depend on `noise`, as resets do.
        periodic: The state's rows that are angles.
        observes_state: Whether the observation is the state itself.
        step_cost: The nominal seconds that one step of one particle takes. Budgets are set by it.
        compiled: Whether it runs without calling into Python.
        precision: The relative rounding error of its results.
        rewindable: Whether a step can start from any state. If not, only whole episodes can be played.
        fingerprint: Differs between models that may behave differently.
    """

    simulator: Any
    channels: Channels
    observation_space: spaces.Box
    action_space: ActionSpace
    state_size: int
    noise_size: int
    noisy_steps: bool
    periodic: tuple[int, ...]
    observes_state: bool
    step_cost: float
    compiled: bool
    precision: float
    rewindable: bool
    fingerprint: str

    def reset(self, params: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Start states, shape (state size, n)."""

    def observe(self, states: np.ndarray, params: np.ndarray) -> np.ndarray:
        """Observations without sensor noise, shape (observation size, n)."""

    def step(
        self, states: np.ndarray, actions: np.ndarray, params: np.ndarray, noise: np.ndarray | None = None
    ) -> Outcome:
        """One step with actions (action size, n). Without `noise`, every draw is zero."""

    def rollout(
        self,
        states: np.ndarray,
        actions: np.ndarray,
        params: np.ndarray,
        noise: np.ndarray | None = None,
        gamma: float = 1.0,
    ) -> Outcome:
        """Play actions (steps, action size, n) with noise (steps, noise size, n), until terminated.

        Where known inputs change on the way, `params` has shape (steps, parameters, n).
        """


class Guess(NamedTuple):
    """A Gaussian over a first state, before its observation is taken into account."""

    mean: np.ndarray  # (state size, n)
    root: np.ndarray  # of the covariance, (state size, state size, n)


class Innovations(NamedTuple):
    """How far readings lay from their predictions, and the standard deviations expected of that.

    Both have the readings' shape. A missing reading has error 0 and deviation 1.
    """

    errors: np.ndarray
    deviations: np.ndarray


class Filter(Protocol):
    """Follows the states of n systems from their readings, for inference and for acting.

    A step's readings are its reward, whether it terminated, and the observation. NaN is a missing one.
    """

    def start(
        self, guess: Guess, observations: np.ndarray, inputs: np.ndarray | None = None
    ) -> tuple[Memory, Innovations]:
        """The belief after first observations, (observation size, n), under known inputs, (inputs, n)."""

    def run(
        self, belief: Memory, actions: np.ndarray, readings: np.ndarray, inputs: np.ndarray | None = None
    ) -> tuple[Memory, Innovations]:
        """The belief after one or more steps.

        Args:
            actions: Those really applied, shape (steps, action size, n).
            readings: Shape (steps, 2 + observation size, n).
            inputs: Before each step and after the last, shape (steps + 1, inputs, n).
        """

    def mean(self, belief: Memory) -> np.ndarray:
        """The estimated states, shape (state size, n)."""


class Target(Protocol):
    """A posterior to draw from. Its points, (dimension, n), are scaled so that the prior is about N(0, I).

    Attributes:
        low: The prior's lower limits, shape (dimension,). `high` has the upper ones.
        cost: The model steps that the likelihood of one point is worth.
    """

    @property
    def low(self) -> np.ndarray: ...
    @property
    def high(self) -> np.ndarray: ...
    @property
    def cost(self) -> float: ...

    def draw_prior(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Points from the prior."""

    def log_prior(self, points: np.ndarray) -> np.ndarray:
        """Up to a constant, for points within the limits. Shape (n,)."""

    def log_likelihood(self, points: np.ndarray) -> np.ndarray:
        """The same, and minus infinity where the simulator breaks down."""


class Draws(NamedTuple):
    """Weighted points of a `Target`."""

    points: np.ndarray  # (dimension, n)
    weights: np.ndarray  # (n,), summing to 1


class UnsettledDraws(Draws):
    """Draws that failed the sampler's own diagnostics. The user is told."""


@runtime_checkable
class Sampler(Protocol):
    """Draws from a `Target`. It keeps nothing between calls."""

    def sample(self, target: Target, n: int, budget: float, rng: np.random.Generator) -> Draws:
        """Up to `n` points, for about `budget` model steps."""


class Context(NamedTuple):
    """What a policy is told besides the state.

    Attributes:
        time: How many steps each episode has had, shape (n,) or one for all. At 0, the memory is void.
        preview: The known inputs from now on, shape (steps, inputs, n or 1). The last is held.
    """

    time: np.ndarray | int = 0
    preview: np.ndarray | None = None


class Policy(Protocol):
    """Maps columns of states or observations to columns of actions.

    Attributes:
        reads: What `act` takes. On the real env, the agent estimates states from observations.
        frozen: Whether it is a fixed law that is cheap for thousands of columns, and needs no model and no
            memory. Other policies search the model, or call the user's code, as they act.
    """

    reads: ClassVar[Reads]

    @property
    def frozen(self) -> bool: ...

    def act(
        self, inputs: np.ndarray, memory: Memory, context: Context, rng: np.random.Generator
    ) -> tuple[np.ndarray, Memory]:
        """Actions within the action space, (action size, n), for inputs of shape (input size, n).

        `memory` is `()` at first, and then what the last call returned, less the columns that have ended.
        It must not be changed in place.
        """


@runtime_checkable
class Planner(Protocol):
    """Finds a policy. It keeps nothing between calls: the same arguments give the same policy."""

    def check(self, problem: Problem) -> None:
        """Raise a ValueError that names the cause if this planner cannot handle the problem."""

    def plan(
        self, problem: Problem, params: np.ndarray, rng: np.random.Generator, budget: int | None = None
    ) -> Policy:
        """A policy that does well on average over equally likely `params`, the most typical first.

        Args:
            budget: About how many model steps to take, where a rough plan will do. A policy that plans as
                it acts may take as many again for every hundred steps that it plays.
        """


class Cost(NamedTuple):
    """In model steps, counting the planner's own arithmetic as the steps that would take as long."""

    plan: float  # of a plan without a budget
    action: float = 0.0  # on average, for a policy that plans as it acts


class Contender(Planner, Protocol):
    """A planner that the default one can try. With `refine` too, a larger budget builds on its last plan.

    `refine(problem, params, policy, rng, budget)` returns a policy that is at least as good as that one.
    """

    def cost(self, problem: Problem) -> Cost | None:
        """None if it is not worth trying on this problem."""


@runtime_checkable
class Inference(Protocol):
    """A whole way from real steps to a posterior. The same arguments give the same particles.

    Attributes:
        replays_policy: Whether it simulates whole episodes under the policy that gathered each. If so,
            the agent plays each real episode with one frozen policy, and the method has a `statistic`
            field, which `ABCThompson(statistic=...)` replaces.
    """

    replays_policy: ClassVar[bool]

    def check(self, problem: Problem) -> None:
        """Raise a ValueError that names the cause if this method cannot handle the problem."""

    def fit(
        self,
        problem: Problem,
        history: History,
        rng: np.random.Generator,
        earlier: Particles | None = None,
        budget: int | None = None,
    ) -> Particles:
        """Approximate the posterior given at least one real step.

        Args:
            earlier: The result for part of this history, which may serve as a first guess.
            budget: About how many model steps to take, where a rough answer will do.
        """
