"""The running count of a slow simulator's steps."""

import io
from functools import partial

import numpy as np
import pytest
from tqdm import tqdm

from abc_agents import ABCThompson, Simulator
from abc_agents.planning import PolicySearchPlanner
from abc_agents.simulation import progress
from abc_envs import SimulatorEnv
from tests.planning import plants
from tests.systems import SPRING, spring_log


@pytest.fixture
def bars(monkeypatch):
    made = []

    def at_once(**settings):
        eager = {"delay": 0, "mininterval": 0, "disable": False, "file": io.StringIO()}
        made.append(tqdm(**settings | eager))
        return made[-1]

    monkeypatch.setattr(progress, "tqdm", at_once)
    return made


def test_a_policy_search_counts_towards_a_total(bars):
    problem, rng = plants.heater(), np.random.default_rng(0)
    budget = problem.steps_in(0.05)
    with progress.showing_progress("Planning"):
        PolicySearchPlanner().plan(problem, plants.median(problem), rng, budget)
    assert budget <= bars[0].n < 1.2 * budget and "100%" in bars[0].fp.getvalue()


def test_a_slow_fit_counts_its_steps_and_a_compiled_one_shows_nothing(bars):
    slow = Simulator.from_env(partial(SimulatorEnv, SPRING), prior=SPRING.prior)
    for simulator in SPRING, slow:
        means = ABCThompson(simulator=simulator, seed=0).observe(*spring_log(20)).posterior.mean()
        assert np.isclose(means["m"], 1.2, rtol=0.02)
    idle, bar = bars
    assert idle.n == 0  # tqdm draws a delayed bar only when it is updated
    assert bar.desc == "Inferring" and bar.n > 20
