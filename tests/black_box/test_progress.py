"""The running count of a slow simulator's steps."""

import io
from functools import partial

import numpy as np
from tqdm import tqdm

from abc_agents import ABCThompson, Simulator
from abc_agents.simulation import progress
from abc_envs import SimulatorEnv
from tests.systems import SPRING, spring_log


def test_a_slow_fit_counts_its_steps_and_a_compiled_one_shows_nothing(monkeypatch):
    bars = []

    def at_once(**settings):
        bars.append(tqdm(**settings | {"delay": 0, "disable": False, "file": io.StringIO()}))
        return bars[-1]

    monkeypatch.setattr(progress, "tqdm", at_once)
    slow = Simulator.from_env(partial(SimulatorEnv, SPRING), prior=SPRING.prior)
    for simulator in SPRING, slow:
        means = ABCThompson(simulator=simulator, seed=0).observe(*spring_log(20)).posterior.mean()
        assert np.isclose(means["m"], 1.2, rtol=0.02)
    idle, bar = bars
    assert idle.n == 0  # tqdm draws a delayed bar only when it is updated
    assert bar.desc == "Inferring" and bar.n > 20
