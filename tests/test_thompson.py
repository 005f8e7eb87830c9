"""ABCThompson learns real tasks, from data collected correctly and from nothing else."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.classic_control import PendulumEnv
from gymnasium.envs.registration import EnvSpec
from scipy import stats
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from abc_agents import ABCThompson, PosteriorWarning
from abc_agents.cli import episode_return, main
from abc_agents.planning import PLANNERS
from abc_envs import SimulatorEnv
from abc_envs.hidden import make_with_physics, usual_physics
from tests.systems import SPRING_POSITION, SPRING_TRUTH, Counter, counter_simulator, simulator_of

pytestmark = pytest.mark.filterwarnings("error::abc_agents.PosteriorWarning")


def score(agent, env, episodes=10):
    return np.mean([episode_return(agent, env, 1000 + i) for i in range(episodes)])


@pytest.mark.parametrize(
    ("task", "floor"),
    [
        ("CartPole-v1", 500),
        ("Acrobot-v1", -63),
        ("MountainCar-v0", -98.5),
        ("MountainCarContinuous-v0", 98.5),
        ("Pendulum-v1", -148),
    ],
)
def test_classic_control_from_100_steps(task, floor):
    env = gym.make(task)
    assert score(ABCThompson(seed=0).learn(env, total_timesteps=100), env, 100) >= floor


def sealed(env, env_id):
    """An env with nothing to find in it but its spaces, its id, `reset` and `step`."""

    class Sealed(gym.Env):
        observation_space, action_space = env.observation_space, env.action_space
        spec = EnvSpec(env_id, max_episode_steps=env.spec.max_episode_steps)

        def reset(self, *, seed=None, options=None):
            return env.reset(seed=seed)[0], {}

        def step(self, action):
            return *env.step(action)[:4], {}

        def __reduce_ex__(self, protocol):
            raise AssertionError("the real env was copied")

    return Sealed()


def test_hidden_physics_is_learned_through_reset_and_step_alone():
    truth = {"g": 13.0, "m": 0.7, "l": 0.6}
    env = sealed(make_with_physics("Pendulum-v1", truth), "Pendulum-v1")
    learned = score(ABCThompson(seed=0).learn(env, 100), env)
    assert learned == pytest.approx(score(ABCThompson(env, prior=truth, seed=0), env), rel=0.03)
    assert learned > 0.8 * score(ABCThompson(env, prior=usual_physics("Pendulum-v1"), seed=0), env)


@pytest.mark.parametrize(
    ("task", "mask", "floor"), [("CartPole-v1", [1, 0, 1, 0], 500), ("Pendulum-v1", [1, 1, 0], -175)]
)
def test_hidden_velocities(task, mask, floor):
    masked = wrappers.TransformObservation(gym.make(task), lambda seen: seen * np.float32(mask), None)
    env = sealed(masked, task.replace("-", "NoVel-"))
    assert score(ABCThompson(seed=0).learn(env, 200), env) >= floor


def test_the_filtered_state_is_carried_and_reset_for_each_env():
    env = wrappers.TimeLimit(SimulatorEnv(SPRING_POSITION, SPRING_TRUTH, sensor_noise=0.02), 50)
    agent, state = ABCThompson(simulator=SPRING_POSITION, seed=0).learn(env, 100), None
    for x in 0.2, 0.25, 0.3:
        _, state = agent.predict([[x], [x]], state, deterministic=True)
    carried = agent.predict([[0.35], [0.35]], state, [False, False], deterministic=True)[1]
    mixed = agent.predict([[0.35], [0.35]], state, [True, False], deterministic=True)[1]
    fresh = agent.predict([[0.35], [0.35]], deterministic=True)[1]
    np.testing.assert_allclose(mixed[0], [fresh[0][0], carried[0][1]])
    assert not np.allclose(fresh[0], carried[0], atol=0.05)


def test_a_fully_observed_task_plays_the_same_without_state():
    env = gym.make("Acrobot-v1")
    agent, (observation, _), steps, done = ABCThompson(seed=0).learn(env, 100), env.reset(seed=1), 0, False
    while not done:
        observation, _, done, _, _ = env.step(agent.predict(observation)[0])
        steps += 1
    assert steps - 1 == pytest.approx(-episode_return(agent, env, 1), abs=1)


def push_step(state, action, p, noise):
    return (0.5 * state[0] + p.gain * action[0],), -((state[0] - 0.3) ** 2), False


SET_POINT = 1.0


def regulated_step(state, action, p, noise):
    x = 0.8 * state[0] + p.gain * action[0]
    return (x,), -((x - SET_POINT) ** 2), False


@pytest.mark.parametrize("use", ["predict", "act"])
def test_new_data_brings_in_an_edited_global(use, monkeypatch):
    def level_held():
        agent.observe([0.0, 0.5, 0.9, 0.22], [0.5, 0.5, -0.5])
        x = np.zeros(1)
        for _ in range(20):
            x = 0.8 * x + (
                agent.act(x, explore=False) if use == "act" else agent.predict(x, None, None, True)[0]
            )
        return x[0]

    simulator = simulator_of(regulated_step, {"gain": stats.uniform(0.5, 1)})
    agent = ABCThompson(simulator=simulator, planner="lqr", seed=0)
    assert level_held() == pytest.approx(1.0, abs=0.02)
    monkeypatch.setitem(globals(), "SET_POINT", -2.0)
    assert level_held() == pytest.approx(-2.0, abs=0.02)


def test_draws_differ_while_the_posterior_is_wide_and_the_best_policy_does_not():
    agent = ABCThompson(simulator=simulator_of(push_step, {"gain": stats.uniform(0.4, 2)}), seed=0)

    def first_actions(deterministic):
        return [agent.predict([0.0], (), [True], deterministic)[0].item() for _ in range(10)]

    assert np.ptp(first_actions(False)) > 0.05
    assert np.ptp(first_actions(True)) < 1e-3


def test_a_model_that_is_ruled_out_is_replaced_within_the_episode():
    planned_for = []

    class Spy(PLANNERS["auto"]):
        def plan(self, problem, params, rng, budget=None):
            planned_for.append(params[0, 0] / params[2, 0])
            return super().plan(problem, params, rng, budget)

    ABCThompson(planner=Spy(), seed=0).learn(gym.make("Pendulum-v1", g=14.0), 40)
    assert planned_for[0] != pytest.approx(14.0, rel=0.02)
    assert planned_for[-1] == pytest.approx(14.0, rel=0.01)


@pytest.mark.parametrize("vectorised", [False, True])
def test_the_last_step_of_an_episode_is_stored_as_it_happened(vectorised):
    env = DummyVecEnv([Counter, Counter]) if vectorised else Counter()
    history = ABCThompson(simulator=counter_simulator(), seed=0).learn(env, 16).history
    assert [episode.observations[:, 0].tolist() for episode in history] == [[0, 1, 2, 3, 4]] * 4


def test_a_time_limit_is_no_ending():
    env = gym.make("Pendulum-v1")
    first, second = ABCThompson(seed=0).learn(env, 203).history
    assert (len(first), first.terminated, len(second)) == (200, False, 3)
    assert first.observations[-1, 2] == pytest.approx(first.observations[-2, 2], abs=1.1)
    assert not np.array_equal(first.observations[-1], second.observations[0])


def test_broken_off_and_continued_episodes_are_kept_apart():
    agent = ABCThompson(
        Counter(fail_step=7, failure=KeyboardInterrupt()), simulator=counter_simulator(), seed=0
    )
    with pytest.raises(KeyboardInterrupt):
        agent.learn(20)
    agent.learn(1, reset_num_timesteps=False).learn(2, reset_num_timesteps=False).learn(1)
    assert [len(episode) for episode in agent.history] == [4, 2, 3, 1]


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (wrappers.NormalizeObservation, "NormalizeObservation"),
        (wrappers.NormalizeReward, "NormalizeReward"),
        (lambda env: wrappers.RescaleAction(env, np.float32(-1), np.float32(1)), "RescaleAction"),
        (lambda env: wrappers.RepeatAction(env, 2), "RepeatAction"),
        (lambda env: wrappers.StickyAction(env, 0.3), "StickyAction"),
        (lambda env: wrappers.FrameStackObservation(env, 2), "(?s)observation space.*FrameStackObservation"),
        (lambda env: VecNormalize(DummyVecEnv([lambda: env])), "VecNormalize"),
    ],
)
def test_wrappers_that_change_units_are_refused_by_name(wrap, message):
    with pytest.raises(ValueError, match=message):
        ABCThompson().learn(wrap(gym.make("Pendulum-v1")), 10)


def test_wrappers_and_the_step_limit_are_seen_without_a_spec():
    env = wrappers.TimeLimit(PendulumEnv(), 77)
    assert ABCThompson(env, simulator="Pendulum-v1").problem.horizon == 77
    with pytest.raises(ValueError, match="NormalizeObservation"):
        ABCThompson(wrappers.NormalizeObservation(env), simulator="Pendulum-v1")


def test_an_unknown_change_of_units_is_reported_as_a_misfit():
    env = wrappers.TransformObservation(
        gym.make("Pendulum-v1"), lambda seen: seen / np.float32([1, 1, 8]), None
    )
    with pytest.warns(PosteriorWarning, match="does not fit.*may not be the physical ones"):
        assert ABCThompson(seed=0).learn(env, 100).posterior.misfit


def test_an_env_without_a_model_shows_how_to_supply_one():
    with pytest.raises(ValueError, match=r"(?s)no simulator.*Simulator\(step, reset.*Simulator.from_env"):
        ABCThompson().learn(Counter(), 10)


@pytest.mark.parametrize("option", ["planner", "sampler", "statistic"])
def test_unknown_names_list_the_known(option):
    with pytest.raises(ValueError, match=f"no {option} 'best'. Choose from .*'auto'"):
        ABCThompson(**{option: "best"})


def test_multi_discrete_actions_are_refused():
    with pytest.raises(ValueError, match="action space"):
        ABCThompson(Counter(spaces.MultiDiscrete([2, 2])), simulator=counter_simulator())


def test_the_command_prints_truth_and_returns_and_saves_a_figure(tmp_path, capsys):
    main(["--episodes", "3", "--figure", str(tmp_path / "demo.png")])
    printed = capsys.readouterr().out
    default, learned, true = (
        float(line.split()[-1]) for line in printed.splitlines() if line.startswith("  ")
    )
    assert "truth" in printed
    assert default < learned == pytest.approx(true, rel=0.03)
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


def set_point_step(state, action, p, noise):
    return (0.2 * state[0] + action[0],), -((state[0] - p.goal) ** 2) + 0.3 * noise[0], False


def test_an_unknown_set_point_is_explored_by_many_draws():
    simulator = simulator_of(set_point_step, {"goal": stats.uniform(-1, 2)})
    (episode,) = (
        ABCThompson(simulator=simulator, seed=0).learn(SimulatorEnv(simulator, goal=0.4), 128).history
    )
    moves = np.abs(np.diff(episode.observations[66:, 0])) > 0.01  # after the data last doubled
    assert moves.sum() >= 4


def test_hidden_velocities_are_followed_even_if_predict_is_passed_no_state():
    env = gym.make("rl_zoo3.import_envs:CartPoleNoVel-v1")
    agent = ABCThompson(seed=0).learn(env, 200)
    for seed in range(2):
        observation, steps, done = env.reset(seed=seed)[0], 0, False
        while not done:
            action, _ = agent.predict(observation, deterministic=True)
            observation, _, terminated, truncated, _ = env.step(action)
            steps, done = steps + 1, terminated or truncated
        assert steps == 500
