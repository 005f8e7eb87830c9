"""A budget bounds a planner's model steps, and without one a setting means what it says."""

import numpy as np
import pytest

from abc_agents.planning import PLANNERS, GridPlanner
from abc_agents.simulation.budgets import PERIOD, within
from abc_envs.compiled import PYTHON_STEP_COST
from tests.planning import plants
from tests.planning.plants import median, play


def steps_taken(planner, budget):
    """For a plan and an episode of the heater, were it as costly as plain Python. Also its late error."""
    problem, counts = plants.heater(), []
    problem.model.step_cost, rollout = PYTHON_STEP_COST, problem.model.rollout
    assert problem.horizon == PERIOD

    def counted(states, actions, *rest):
        outcome = rollout(states, actions, *rest)
        counts.append(len(actions) * len(outcome.rewards))
        return outcome

    problem.model.rollout = counted
    played, _ = play(problem, planner, 1, budget=budget)
    return sum(counts), np.abs(played.visited[0, 60:] - 42.0).mean()


def test_settings_are_cut_by_one_factor_and_never_raised():
    assert within(25, 100, 10, 40) == [5, 20]
    assert within(1000, 100, 10, 40) == within(None, 100, 10, 40) == [10, 40]
    assert within(0, 100, 10) == [1]


@pytest.mark.parametrize("name", ["auto", "feedback", "search", "shooting"])
@pytest.mark.parametrize("budget", [20_000, 80_000])
def test_a_plan_takes_about_its_budget_at_most_and_still_works(name, budget):
    steps, error = steps_taken(PLANNERS[name](), budget)
    assert steps < 2 * budget
    assert error < 1.0


def test_a_full_grid_has_the_nodes_asked_for_and_one_on_a_budget_has_fewer():
    problem, planner = plants.parking(), GridPlanner(nodes=2500, guided=False)
    full, rough = (
        planner.plan(problem, median(problem), np.random.default_rng(0), budget) for budget in (None, 20_000)
    )
    assert len(rough.advantages) < 500 < 2000 < len(full.advantages) <= 2500
