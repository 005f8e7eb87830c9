"""The Thompson loop: draw a model, plan, act on it, and draw again when the data calls for it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from abc_agents.inference.history import Episode
from abc_agents.real_env import Step
from abc_agents.simulation.controller import Controller, Memory

_FIRST_REDRAW = 8  # steps
_RULED_OUT = 30.0  # accumulated surprise beyond the expected
_CATCH_UP = 30  # steps replayed to a new controller's filter


@dataclass
class Run:
    """One env's episode in progress.

    Attributes:
        drawn_at: How many real steps there were when its model was drawn.
        doubt: A running sum of how much worse than expected that model has predicted.
    """

    controller: Controller
    drawn_at: int
    frozen: bool
    steps: list[Step] = field(default_factory=list)
    memory: Memory | None = None
    doubt: float = 0.0

    def act(self, observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The next action, shape (action size, 1)."""
        column = observation.reshape(-1, 1).astype(float)
        action, self.memory = self.controller.act(column, self.memory, np.array([not self.steps]), rng)
        # Capped, so that one glitch rules nothing out.
        self.doubt = max(self.doubt + min(float(self.controller.surprise[0]), _RULED_OUT / 2) - 2.0, 0.0)
        return action

    def is_stale(self, total_steps: int) -> bool:
        """Whether the data has ruled the model out, or has doubled since it was drawn.

        Even a ruled-out model gets a tenth more steps, which keeps the cost of refitting linear.
        """
        if self.frozen:
            return False
        if self.doubt > _RULED_OUT:
            return total_steps >= max(1.1 * self.drawn_at, self.drawn_at + _FIRST_REDRAW)
        return total_steps >= max(2 * self.drawn_at, _FIRST_REDRAW)

    def switch(self, controller: Controller, total_steps: int) -> None:
        """Go on with the episode under a new draw."""
        self.controller, self.drawn_at, self.doubt = controller, total_steps, 0.0
        recent = self.episode().part(max(len(self.steps) - _CATCH_UP, 0), len(self.steps))
        self.memory = controller.catch_up(recent.observations[:-1], recent.actions)

    def episode(self) -> Episode:
        """The steps so far, of which there must be at least one."""
        steps = self.steps

        def table(values: list[np.ndarray]) -> np.ndarray:
            return np.array(values, dtype=float).reshape(len(values), -1)

        return Episode(
            observations=table([steps[0].observation] + [step.next_observation for step in steps]),
            actions=table([step.action for step in steps]),
            rewards=np.array([step.reward for step in steps]),
            terminated=steps[-1].terminated,
            policy=self.controller.policy if self.frozen else None,
        )


def thompson_actions(
    runs: dict[int, Run],
    observations: np.ndarray,
    total_steps: int,
    draw: Callable[[bool], Controller],
    frozen: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    """An action for each env, (action size, envs). Envs without a run get one, and stale ones a new draw.

    Args:
        draw: Gives a controller for a new draw; its argument asks for the latest data to be used.
        frozen: Keep to one policy for each episode, as whole-episode samplers need.
    """
    stale = [run for run in runs.values() if run.is_stale(total_steps)]
    if stale or len(runs) < len(observations):
        controller = draw(bool(stale))
        for run in stale:
            run.switch(controller, total_steps)
        for env in range(len(observations)):
            runs.setdefault(env, Run(controller, total_steps, frozen))
    return np.hstack([runs[env].act(observation, rng) for env, observation in enumerate(observations)])
