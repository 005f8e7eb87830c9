"""Improves a path through a smooth model: the forward half of iterative LQR."""

import numpy as np

from abc_agents.planning.cross_entropy import FeedbackPolicy
from abc_agents.planning.evaluation import relevant_steps, safe_step
from abc_agents.planning.ilqr.riccati import expand, optimal_feedback
from abc_agents.planning.mpc import Plan, trace
from abc_agents.planning.scales import Scales, state_scales
from abc_agents.planning.scenarios import Scenarios, scenarios
from abc_agents.planning.shooting import mean_returns
from abc_agents.simulation.budgets import affordable
from abc_agents.simulation.problem import Problem
from abc_agents.simulation.rows import wrap_angles
from abc_envs.spaces import action_bounds, random_actions, size

_STEP_SIZES = np.array([1.0, 0.7, 0.45, 0.25, 0.12, 0.05, 0.015, 0.0])
# Levenberg-Marquardt damping: its range, its value for a new path and for a guess, and its factors.
_LEAST_DAMPING, _MOST_DAMPING, _FIRST_DAMPING, _GUESS_DAMPING = 1e-7, 10.0, 1e-4, 1e-3
_EASE, _STIFFEN = 5, 30
_PROGRESS, _NEGLIGIBLE = 1e-4, 0.02  # of the rewards' variation, and of half the action's range
_ENTRIES, _FEWEST_STEPS = 1600, 32  # of states and actions in a path, which keeps a large system's short
_RENEWALS = 3  # how often a path is updated within its length
_AT_REST, _FEWEST_AT_REST = 1e-4, 5  # the most that a path moves then, in typical scales, over so many steps
_CONSTANTS, _CASES = 12, 24
_CAUTION = 2.0  # times the noise, or a path would be fitted to the very edge of what those few cases allow
_RISKY = 0.25  # of a path's rewards
_TOLERANCE = 0.15  # in typical scales, within which its gains serve


def path_steps(problem: Problem, lookahead: int) -> int:
    """How long a path is."""
    entries = problem.model.state_size + size(problem.model.action_space)
    return min(lookahead, relevant_steps(problem), max(_FEWEST_STEPS, _ENTRIES // entries))


class PathOptimiser:
    """Makes and improves paths under the first draw, and judges them across the draws and the noise.

    A path is renewed after a part of its steps. So only that part is disturbed, and feedback has to recover.
    """

    def __init__(self, problem: Problem, params: np.ndarray, lookahead: int) -> None:
        model = problem.model
        self.problem, self.params = problem, params[:, :1].copy()
        self.steps = path_steps(problem, lookahead)
        self._scales: Scales = state_scales(problem, params)
        self._low, self._high = action_bounds(model.action_space)
        self._renewal, cases = (
            max(1, self.steps // _RENEWALS),
            affordable(model, self.steps * len(_STEP_SIZES), 1, _CASES),
        )
        draws, noise = scenarios(problem, params, cases, self._renewal, np.random.default_rng(0))
        calm = draws.shape[1] == 1  # otherwise the path itself comes first, and the cases follow
        self._cases = Scenarios(
            self.params if calm else np.hstack([self.params, draws]),
            None if noise is None else np.pad(_CAUTION * noise, ((0, 0), (0, 0), (1, 0))),
        )

    def _regulate(
        self, state: np.ndarray, action: np.ndarray, steps: int, damping: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `optimal_feedback` if the model stayed as it is at this state and action, without limits."""
        here = expand(self.problem, self.params, self._scales, np.array([state, state]), action[None])
        here.room[0], here.room[1] = -np.inf, np.inf
        return optimal_feedback(here.repeated(steps), self.problem.gamma, damping)

    def law(self, state: np.ndarray, action: np.ndarray) -> FeedbackPolicy:
        """The linear law that is optimal near a state and an action that about keeps the system there."""
        changes, gains = self._regulate(state, action, relevant_steps(self.problem), _LEAST_DAMPING)
        model, offset = self.problem.model, action + changes[0]
        return FeedbackPolicy(model.action_space, model.periodic, state[:, None], gains[0], offset[:, None])

    def regulator(self, state: np.ndarray, effort: float, errors: np.ndarray | None = None) -> FeedbackPolicy:
        """LQR towards a state, whatever the rewards. Typical `errors` cost 1, and a full action `effort`."""
        model, still = self.problem.model, self._stillest(state)
        here = expand(self.problem, self.params, self._scales, np.array([state, state]), still.T)
        here.room[0], here.room[1], here.drift[:], here.slope[:] = -np.inf, np.inf, 0.0, 0.0
        weights = np.ones(len(state)) if errors is None else (self._scales.typical / errors) ** 2
        here.curvature[:] = np.diag(np.r_[weights, np.full(len(still), effort)])
        _, gains = optimal_feedback(here.repeated(relevant_steps(self.problem)), 1.0, 0.0)
        return FeedbackPolicy(model.action_space, model.periodic, state[:, None], gains[0], still)

    def _stillest(self, state: np.ndarray) -> np.ndarray:
        """The action, (action size, 1), that moves a state least, by least squares on secants."""
        middle, half = (self._low + self._high) / 2, (self._high - self._low) / 2
        actions = middle + half * np.eye(len(half), len(half) + 1, 1)
        moves = safe_step(self.problem, state[:, None], actions, self.params).states - state[:, None]
        moves = wrap_angles(moves, self.problem.model.periodic) / self._scales.typical[:, None]
        shares = np.linalg.lstsq(moves[:, 1:] - moves[:, :1], -moves[:, :1])[0]
        return middle + half * shares.clip(-1.0, 1.0)

    def first_guesses(self, state: np.ndarray, rng: np.random.Generator) -> list[Plan]:
        """`hold`, and `steady` if that beats it, as in a dead zone, which has no slope."""
        held, steady = self.hold(state), self.steady(state, rng)
        return [held, steady] if steady.value(self.problem.gamma) > held.value(self.problem.gamma) else [held]

    def steady(self, state: np.ndarray, rng: np.random.Generator) -> Plan:
        """The path of the best of some constant actions."""
        problem = self.problem
        constants = np.tile(random_actions(problem.model.action_space, _CONSTANTS, rng), (self.steps, 1, 1))
        returns = mean_returns(problem, Scenarios(self.params, None), state, constants)
        return trace(problem, self.params, state, constants[:, :, returns.argmax()], self.steps)

    def hold(self, state: np.ndarray) -> Plan:
        """A first path. It is found with feedback, since an unstable system leaves any fixed sequence."""
        action = (self._low + self._high)[:, 0] / 2
        states, actions = np.tile(state, (self.steps, 1)), np.tile(action, (self.steps, 1))
        return self._play(state, states, actions, *self._regulate(state, action, self.steps, _GUESS_DAMPING))

    def stay(self, state: np.ndarray, earlier: Plan) -> Plan | None:
        """If an earlier path has come to rest near `state`, one that stays there. It needs no optimising."""
        assert earlier.gains is not None
        soon = np.vstack([state, earlier.states[: self.steps // _RENEWALS + 1]]) - earlier.states[0]
        shifts = np.abs(wrap_angles(soon.T, self.problem.model.periodic).T) / self._scales.typical
        limits = np.where(self._scales.moved, earlier.tolerance, _AT_REST)
        if len(soon) <= _FEWEST_AT_REST or shifts[1:].max() > _AT_REST or (shifts[0] > limits).any():
            return None
        first = np.zeros(self.steps + 1, dtype=int)
        path = earlier.states[first], earlier.actions[first[1:]], earlier.rewards[first[1:]]
        return Plan(*path, self.steps // 2, earlier.tolerance, earlier.gains[first[1:]])

    def resume(self, state: np.ndarray, earlier: Plan) -> Plan:
        """Follow an earlier path from `state`. A regulator takes over at its end."""
        assert earlier.gains is not None
        last = len(earlier.actions) - 1
        times = np.minimum(np.arange(self.steps), last)
        actions, gains = earlier.actions[times], earlier.gains[times]
        changes = np.zeros_like(actions)
        changes[last:], gains[last:] = self._regulate(
            earlier.states[last], actions[last], self.steps - last, _GUESS_DAMPING
        )
        return self._play(state, earlier.states[times], actions, changes, gains)

    def is_risky(self, plan: Plan) -> bool:
        """Whether it earns much less across the draws and the noise than along its own states."""
        return plan.risk > _RISKY * max(np.abs(plan.rewards).sum(), self.problem.survey.reward_scale)

    def improve(self, plan: Plan, iterations: int) -> Plan:
        """A path from the same state that earns at least as much."""
        gamma, damping, expansion = self.problem.gamma, _FIRST_DAMPING, None
        for _ in range(max(1, iterations)):
            if expansion is None:
                expansion = expand(self.problem, self.params, self._scales, plan.states, plan.actions)
            changes, gains = optimal_feedback(expansion, gamma, damping)
            # A path that ended the episode may end it later once changed, so it is padded.
            times = np.minimum(np.arange(self.steps), len(plan.actions) - 1)
            tried = self._play(
                plan.states[0], plan.states[times], plan.actions[times], changes[times], gains[times]
            )
            progress = tried.value(gamma) - plan.value(gamma)
            resized, plan = len(tried.actions) != len(plan.actions), tried
            enough = _PROGRESS * np.abs(plan.rewards - np.median(plan.rewards)).sum()
            if progress > enough or resized:
                damping, expansion = max(damping / _EASE, _LEAST_DAMPING), None
            elif (
                damping > _MOST_DAMPING
                or (np.abs(changes) <= _NEGLIGIBLE / 2 * (self._high - self._low).T).all()
            ):
                break
            else:
                damping *= _STIFFEN
        return plan

    def _play(
        self,
        state: np.ndarray,
        states: np.ndarray,
        actions: np.ndarray,
        changes: np.ndarray,
        gains: np.ndarray,
    ) -> Plan:
        """Track a path from `state` with each share of the changes to its actions, and keep the best."""
        problem, periodic, (draws, noise) = self.problem, self.problem.model.periodic, self._cases
        count, n = draws.shape[1], draws.shape[1] * len(_STEP_SIZES)
        wanted = actions[:, :, None] + changes[:, :, None] * _STEP_SIZES.repeat(count)
        visited, targets = np.empty((self.steps + 1, len(state), n)), states[:, :, None]
        rewards, ended = np.zeros((self.steps, n)), np.ones((self.steps, n), dtype=bool)
        visited[0] = state[:, None]
        for t in range(self.steps):
            errors = visited[t] - targets[t]
            action = wanted[t] + gains[t] @ (wrap_angles(errors, periodic) if periodic else errors)
            wanted[t] = action = np.fmin(np.fmax(action, self._low), self._high)
            world = (draws, None if noise is None else noise[t]) if t < self._renewal else (self.params, None)
            visited[t + 1], rewards[t], ended[t] = safe_step(problem, visited[t], action, *world)
        over = np.maximum.accumulate(ended)
        rewards[1:][over[:-1]] = 0.0
        expected = rewards.reshape(self.steps, -1, count)[:, :, count > 1 :].mean(axis=2)
        share = int((problem.gamma ** np.arange(self.steps) @ expected).argmax())
        steps = 1 + int((~over[:-1, (best := share * count)]).sum())
        expected[steps - 1] = expected[steps - 1 :].sum(axis=0)  # some cases may go on for longer
        risk = rewards[:, best].sum() - expected[:steps, share].sum()
        path = visited[: steps + 1, :, best], wanted[:steps, :, best], expected[:steps, share]
        return Plan(*path, min(steps, self._renewal), _TOLERANCE, gains[:steps], risk=risk)
