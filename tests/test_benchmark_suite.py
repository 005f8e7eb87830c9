"""The suite against SB3: that it is fair, counts correctly, resumes, and reports what it measured."""

import math
import sys

import gymnasium as gym
import numpy as np
import pytest

from abc_envs import MODELS
from abc_envs.compiled import Batch
from benchmarks.suite import agents, baselines, command, plan, plots, report, results, running, tables
from benchmarks.suite.contenders import applies
from benchmarks.suite.estimates import advantage, cost_to_threshold, estimate, grouped
from benchmarks.suite.plan import Job
from benchmarks.suite.results import Run
from benchmarks.suite.scoring import Curve, Point, checkpoints, play
from benchmarks.suite.scripts import find_scripts, run_scripts
from benchmarks.suite.tasks import NO_VELOCITY, System


def made_up(task, name, seed, points, part="threshold", startup=2.0, waiting=1.0):
    points = [Point(steps, score, cpu, 0.0, 0) for steps, score, cpu in points]
    return Run(Job(part, task, name, seed, 1000), points, startup, 0.5, waiting)


def test_hidden_physics_depends_only_on_the_seed_and_reaches_the_env():
    truth = System("CartPole-v1", 3).true_physics()
    assert truth == System("CartPole-v1", 3).true_physics() != System("CartPole-v1", 4).true_physics()
    real = System("CartPole-v1", 3).real_env().unwrapped
    assert real.total_mass == truth["masscart"] + truth["masspole"] != 1.1
    assert System("CartPole-v1", 3, hidden=False).real_env().unwrapped.total_mass == 1.1
    assert System("CartPole-v1", 3).default_env().unwrapped.total_mass == 1.1


def test_the_randomised_simulator_changes_in_every_episode():
    system = System("Pendulum-v1")
    env = system.for_training(system.randomised_env())
    gravities = {(env.reset(), env.unwrapped.g)[1] for _ in range(20)}
    assert len(gravities) == 20
    assert min(gravities) >= 5 and max(gravities) <= 20


def test_our_agent_and_ppo_start_training_from_the_same_state():
    system = System("Pendulum-v1", 2)
    ours = agents.ready_to_act("abc", system, 10, system.seed)
    theirs = baselines.build("ppo", system, system.real_env).get_env().reset()
    assert np.ravel(ours.history[0].observations[0]) == pytest.approx(theirs[0])
    assert not np.allclose(theirs[0], theirs[1])


@pytest.mark.parametrize("task", NO_VELOCITY)
def test_the_model_of_a_masked_task_sees_what_the_env_shows(task):
    system = System(task)
    env = system.real_env()
    env.reset(seed=0)
    seen = env.step(env.action_space.sample())[0]
    assert seen[-1] == 0 != env.unwrapped.state[-1]
    assert system.simulator().observe(env.unwrapped.state, None) == pytest.approx(seen, abs=1e-6)
    assert MODELS[system.env_id].observe is not system.simulator().observe


def test_baselines_get_the_zoos_settings():
    cartpole, acrobot, untuned = map(System, ("CartPole-v1", "Acrobot-v1", "abc_envs/Pendulum-v0"))
    model = baselines.build("ppo", cartpole, cartpole.real_env)
    assert (model.n_envs, model.n_steps, model.gamma) == (8, 32, 0.98)
    assert model.lr_schedule(0.25) == pytest.approx(0.00025)
    assert baselines.build("dqn", cartpole, cartpole.real_env).policy.net_arch == [256, 256]
    assert baselines.build("ppo", acrobot, acrobot.real_env).get_vec_normalize_env().norm_obs
    assert baselines.build("ppo", untuned, untuned.real_env).n_steps == 2048


@pytest.mark.parametrize(("algorithm", "task"), [("ppo", "CartPole-v1"), ("ppo_lstm", "CartPoleNoVel-v1")])
def test_scoring_does_not_change_what_a_baseline_learns(algorithm, task):
    system = System(task)
    often, once = Curve(system, 5), Curve(system, 5)
    baselines.train(algorithm, system, [100, 200, 700], often)
    baselines.train(algorithm, system, [700], once)
    assert [point.steps for point in often.points] == [256, 768]  # whole rollouts
    assert often.points[-1].score == once.points[-1].score


def test_a_run_stops_at_its_threshold_and_simulated_steps_are_not_real():
    system = System("CartPole-v1")
    curve = Curve(system, 2, threshold=1)
    baselines.train("ppo", system, [200, 1000], curve, simulator="default")
    assert [(point.steps, point.simulated) for point in curve.points] == [(0, 256)]


def test_playing_together_gives_each_episode_its_own_return():
    def lean(observations, *_):
        return (observations[:, 2] > 0).astype(int), None

    envs = [gym.make("CartPole-v1") for _ in range(4)]
    together = play(lean, envs, range(4))[0]
    assert together == [play(lean, envs[:1], [seed])[0][0] for seed in range(4)]
    assert len(set(together)) > 1


def test_simulated_steps_are_counted():
    simulator = MODELS["Pendulum-v1"]
    batch, params = Batch(simulator), simulator.prior.median[:, None]
    with agents.counting_simulated_steps() as counts:
        batch.rollout(np.zeros((2, 7)), np.zeros((5, 1, 1)), params)
        batch.step(np.zeros((2, 3)), np.zeros((1, 3)), params)
    assert sum(counts) == 7 * 5 + 3


def test_checkpoints():
    assert checkpoints(10, 1000, 2) == [10, 32, 100, 316, 1000]
    assert checkpoints(300, 50, 3) == [50]
    assert Job("threshold", "CartPole-v1", "abc", 0, 300).marks == [10, 20, 50, 100, 200, 300]


def test_the_suite_has_ppo_and_dqn_on_every_bundled_task_that_they_support():
    jobs = {job[1:3] for job in plan.suite_jobs(list(plan.CURVES))}
    bundled = [task for task in gym.registry if task.startswith("abc_envs/")]
    assert len(bundled) >= 7
    for task in bundled:
        for name in "ppo", "dqn", "abc", "bcr":
            assert ((task, name) in jobs) == applies(name, System(task))


def test_the_interquartile_mean_ignores_an_outlier_that_its_interval_shows():
    value, low, high = estimate([1, 2, 3, 4, 1000])
    assert value == 3
    assert low < 2 and high > 300
    assert estimate([7]) == (7, 7, 7)


def test_cost_is_at_the_first_crossing_and_a_failed_seed_is_infinite():
    crosses = [(10, 100, 1.0), (20, 480, 2.0), (30, 500, 3.0)]
    runs = [made_up("CartPole-v1", "ppo", seed, crosses) for seed in range(4)]
    failure = made_up("CartPole-v1", "ppo", 4, crosses[:1])
    cost = cost_to_threshold([*runs, failure])
    assert (cost.steps, cost.cpu.value, cost.process.value) == ((20, 20, math.inf), 2, 4)
    assert (cost.reached, cost.seeds) == (4, 5)
    assert cost_to_threshold([*runs[:3], failure, failure]).steps.value == math.inf


def test_each_ratio_is_against_the_best_baseline_for_that_measure():
    costs = {"abc": (10, -150, 1.0), "ppo": (30_000, -150, 4.0), "sac": (3000, -150, 27.0)}
    text = tables.ratios([made_up("Pendulum-v1", name, 0, [point]) for name, point in costs.items()])
    assert "| 300× (SAC) | 4× (PPO), **short of the goal** | 2× (PPO) |" in text


def test_a_baseline_that_wins_on_every_seed_is_reported():
    def seeds(name, lead):
        return [made_up("A-v0", name, i, [(1, 100 * i + lead, 1.0)], "gymnasium") for i in range(5)]

    assert advantage(seeds("ppo", 3), seeds("abc", 0)) == (3, 3, 3)
    assert "| ABCThompson | A-v0 | PPO | **3.0** |" in tables.sb3_wins(seeds("ppo", 3) + seeds("abc", 0))
    assert "PPO" not in tables.sb3_wins(seeds("ppo", -3) + seeds("abc", 0))


def test_missing_runs_and_shared_cores_are_named():
    runs = [made_up("CartPole-v1", "ppo", seed, [], waiting=1 + seed) for seed in range(3)]
    assert "CartPole-v1 (1 of 3 seeds)" in tables.missing(runs[:2], [run.job for run in runs])
    ours = made_up("CartPole-v1", "abc", 0, [])
    assert "CartPole-v1 †" in tables.ratios([ours, *runs[:2]], [run.job for run in runs])
    assert "†" not in tables.ratios([ours, *runs], [run.job for run in runs])
    assert "shared cores** in 2 of these 3" in tables.sharing(runs)
    assert "core to itself" in tables.sharing(runs[:1])


def test_an_id_stays_text(tmp_path):
    runs = [made_up(r"_a|$\nope$*-v0", "ppo", 0, [(10, 1.0, 1.0)], "custom")]
    assert r"\_a\|\$\\nope\$\*-v0" in tables.returns(runs, "custom")
    plots.curves(grouped(runs, "custom")).savefig(tmp_path / "figure.png")  # as mathematics, it would raise


def test_an_interrupted_run_resumes_and_a_failure_loses_nothing(tmp_path):
    path = tmp_path / "results.jsonl"
    jobs = [Job("custom", "CartPole-v1", "random", seed, 0) for seed in range(3)]
    assert running.run_all(jobs[:2], path) == []
    before = path.read_text()
    path.write_text(before[:-20])

    broken = Job("custom", "NoSuchEnv-v0", "random", 0, 0)
    assert running.run_all([broken, *jobs], path) == [broken]
    runs, machines = results.read(path)
    assert list(runs) == jobs
    assert path.read_text().count('"random",0') == 1
    assert machines[runs[jobs[0]].machine]["versions"]["gymnasium"] == gym.__version__

    results.tidy(path, drop=jobs[1:])
    assert path.read_text().splitlines() == before.splitlines()[:2]


def test_rows_from_another_machine_are_measured_again(tmp_path):
    path, jobs = tmp_path / "results.jsonl", [Job("custom", "CartPole-v1", "random", 0, 0)]
    running.run_all(jobs, path)
    here = results.this_machine()[0]
    path.write_text(path.read_text().replace(here, "other"))
    running.run_all(jobs, path)
    assert results.read(path).runs[jobs[0]].machine == here


OWN_ENV = """
import gymnasium as gym, numpy as np

class Dial(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(3)
    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {}
    def step(self, action):
        return np.zeros(1, np.float32), float(action), False, False, {}

gym.register("Dial-v0", Dial, max_episode_steps=5)
"""


def test_a_users_own_env_from_the_command_line(tmp_path, monkeypatch, capsys):
    (tmp_path / "my_dial.py").write_text(OWN_ENV)
    monkeypatch.syspath_prepend(tmp_path)
    options = "--env my_dial:Dial-v0 --agents abc bcr dqn sac --seeds 1 --steps 300 --output"
    try:
        assert command.main([*options.split(), str(tmp_path / "out")]) == 0
    finally:
        gym.registry.pop("Dial-v0", None)
        sys.modules.pop("my_dial", None)
    runs = results.read(tmp_path / "out/suite.jsonl").runs
    assert {job.contender: run.points[-1].steps for job, run in runs.items()} == {"bcr": 300, "dqn": 300}
    assert "| BCRActorCritic | 10.0 |" in capsys.readouterr().out
    assert (tmp_path / "out/curves-custom.png").exists()


@pytest.mark.parametrize("words", ["--env Nothing-v0", "--env nowhere:A-v0", "--quick --agents sac"])
def test_a_choice_that_cannot_run_is_refused(words):
    with pytest.raises(SystemExit, match="2"):
        command.main(words.split())


def test_the_other_folders_scripts_run_and_failures_are_named(tmp_path):
    (folder := tmp_path / "marks" / "more").mkdir(parents=True)
    (folder / "helper.py").write_text("raise SystemExit(1)")
    for status, name in enumerate(["good", "bad"]):
        (folder / f"{name}.py").write_text(f'\nif __name__ == "__main__":\n    raise SystemExit({status})')
    assert find_scripts(folder.parent) == ["marks.more.bad", "marks.more.good"]
    assert run_scripts(folder=folder.parent) == ["marks.more.bad"]


def test_the_manual_shows_the_results_file():
    page = command.PAGE.read_text(encoding="utf-8")
    assert "<!-- begin ratios -->" in page
    fresh = report.fill(page, report.sections(results.read(command.RESULTS), plan.suite_jobs()))
    assert fresh == page, "Run: python -m benchmarks --report"
