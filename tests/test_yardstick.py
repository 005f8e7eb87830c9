"""The yardstick measures fairly: its systems are what they claim, and its rival and its sums are right."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from scipy import stats

from benchmarks.yardstick import command, scoring
from benchmarks.yardstick.families import FAMILIES
from benchmarks.yardstick.forecasting import forecast_error, free_run
from benchmarks.yardstick.generator import generate
from benchmarks.yardstick.least_squares import least_squares
from benchmarks.yardstick.plant import Flaws, Plant


def plant_of(name, hidden, seed=0):
    simulator = FAMILIES[name].simulator(hidden, gain=3.0, zero=-7.0)
    truth = simulator.prior.sample(1, np.random.default_rng(seed))[:, 0]
    return Plant(FAMILIES[name], simulator, simulator.params()._make(truth.tolist()))


def played(plant, steps=150):
    return plant.play(plant.operator(np.random.default_rng(1)), steps, np.random.default_rng(2))


def first_system(name, wanted, twin=False):
    return next(s for s in (generate(name, seed, twin) for seed in range(100)) if wanted(s))


def is_exact(system):
    return system.plant.sensor_noise == 0 and "disturbance" not in system.truth


@pytest.mark.parametrize("name", FAMILIES)
def test_a_plant_without_flaws_is_its_simulator(name):
    plant = plant_of(name, hidden=not FAMILIES[name].disturbed_if_hidden)
    simulator, (log, states) = plant.simulator, played(plant)
    for t, entries in enumerate(log.actions):
        action = int(entries[0]) if isinstance(simulator.action_space, Discrete) else tuple(entries)
        assert simulator.action_space.contains(action if isinstance(action, int) else entries)
        state, reward, _ = simulator.step(states[t], action, plant.params, (1.0,))
        assert np.allclose(state, states[t + 1], rtol=1e-9, atol=1e-12)
        assert reward == pytest.approx(log.rewards[t])
    assert log.rewards.max() <= 0


def test_process_noise_has_the_size_that_the_simulator_gives_it():
    plant = plant_of("oven", hidden=False)
    log, states = played(plant, 2000)
    calm, pushed = (
        np.array(
            [
                plant.simulator.step(s, a, plant.params, (z,))[0]
                for s, a in zip(states, log.actions, strict=False)
            ]
        )
        for z in (0.0, 1.0)
    )
    assert stats.kstest(((states[1:] - calm) / (pushed - calm)).ravel(), "norm").pvalue > 0.01


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("flaw", Flaws._fields)
def test_every_flaw_changes_the_readings(name, flaw):
    plant = plant_of(name, hidden=True)
    right = played(plant, 60)[0].observations
    flawed = replace(plant, flaws=Flaws(**{flaw: 0.1}), centre=right.mean(axis=0), spread=right.std(axis=0))
    assert 1e-4 < np.max(np.abs(played(flawed, 60)[0].observations - right) / right.std(axis=0)) < np.inf


def test_the_seed_settles_a_system_and_its_twin_differs_only_by_a_rough_flaw():
    system, twin = generate("converter", 1), generate("converter", 1, twin=True)
    log, twins_log = system.problem.logs[0], twin.problem.logs[0]
    assert np.array_equal(log.observations, generate("converter", 1).problem.logs[0].observations)
    assert system.truth == twin.truth != generate("converter", 3).truth
    assert np.array_equal(log.actions, twins_log.actions)
    assert np.count_nonzero(twin.plant.flaws) == 1
    assert 0.05 < forecast_error(twin.problem, twin.truth) < 0.5
    assert forecast_error(system.problem, system.truth) < 0.01


def test_truths_follow_the_prior():
    prior = FAMILIES["oven"].prior["capacity"]
    assert (
        stats.kstest([generate("oven", seed).truth["capacity"] for seed in range(40)], prior.cdf).pvalue
        > 0.01
    )


@pytest.mark.parametrize("steps", [0, 1, 15, 16, 37])
def test_a_free_run_is_the_simulator_step_by_step(steps):
    problem, rng = generate("converter", 1).problem, np.random.default_rng(0)
    simulator, params = problem.simulator, problem.simulator.prior.sample(3, rng)
    starts, actions = rng.uniform(1, 20, (2, 3, 2)), rng.uniform(0.2, 0.7, (steps, 1, 2))
    seen = free_run(problem.batch, starts, actions, params)
    for run, window in np.ndindex(3, 2):
        p, states = simulator.params()._make(params[:, run]), [starts[:, run, window]]
        for action in actions[..., window]:
            states.append(simulator.step(states[-1], action, p, (0.0,))[0])
        assert np.allclose(seen[:, :, run, window], [simulator.observe(state, p) for state in states])


@pytest.mark.parametrize("name", ["converter", "levitator"])
def test_on_exact_data_the_truth_and_least_squares_forecast_exactly_despite_hidden_state(name):
    system = first_system(name, is_exact)
    assert system.problem.simulator.observe is not None
    assert forecast_error(system.problem, system.truth) < 1e-4
    assert forecast_error(system.problem, least_squares(system.problem)) < scoring.NEGLIGIBLE


def test_a_forecast_sees_only_the_known_readings():
    system = first_system("converter", is_exact)
    problem, shifted = system.problem, system.problem.test.observations.copy()
    shifted[problem.known :] += 2 * problem.error_unit[:, None]
    problem = replace(problem, test=problem.test._replace(observations=shifted))
    assert forecast_error(problem, system.truth) == pytest.approx(2, abs=1e-3)


def test_intervals_that_miss_together_count_once_in_the_standard_error():
    hits = [True] * 9 + [False]
    expected = (90, 100 * stats.sem(hits))
    assert scoring.coverage([[hit] for hit in hits]) == pytest.approx(expected)
    assert scoring.coverage([[hit] * 5 for hit in hits]) == pytest.approx(expected)


def test_an_agent_is_scored_on_its_intervals_and_forecasts():
    system = generate("converter", 1)
    score = scoring.score_inference(system)
    assert len(score["covered"]) == len(system.truth)
    assert 0 < np.median(score["widths"]) < 0.5
    assert score["error"] < 0.1


def test_returns_skip_a_planner_that_refuses_and_beat_the_operator():
    score = scoring.score_returns(generate("warehouse", 0), planners=("lqr", "shooting"))
    assert (list(score["refused"]), score["winner"]) == (["lqr"], "shooting")
    assert score["operator"] < score["default"] < 0
    assert score["ratio"] == score["default"] / score["named"]["shooting"]


def test_a_failure_is_counted_and_only_the_full_run_is_recorded(monkeypatch, capsys):
    def fails_once(system):
        if system.seed == command.DEVELOPMENT:
            raise FloatingPointError("diverged")
        return dict(covered=[True], widths=[0.1], misfit=False, ratio=1.25, best_ratio=None, seconds=1.0)

    recorded = []
    monkeypatch.setattr(command, "score_inference", fails_once)
    monkeypatch.setattr(command, "report", lambda name, results: recorded.append(name))
    row = command.run("right", ["oven"], range(3))["all"]
    assert (row["Systems"], row["Failed"], row["Worst"]) == (3, 1, 1.25)
    command.main(["--develop", "--parts", "right", "--families", "oven", "--seeds", "2"])
    assert "FloatingPointError: diverged" in capsys.readouterr().out
    assert recorded == []
    monkeypatch.setattr(command, "run", lambda *arguments: {"all": row})
    command.main([])
    assert recorded == ["yardstick"]
