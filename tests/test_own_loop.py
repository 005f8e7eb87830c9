"""`act` and `update`, in a loop that the user runs."""

import io

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers

from abc_agents import ABCThompson, BCRActorCritic, PosteriorWarning
from abc_agents.inference import SMC
from abc_agents.planning import LQRPlanner
from abc_envs import SimulatorEnv
from tests.bandit.tasks import Levers, arms, constants
from tests.systems import SPRING, SPRING_POSITION, SPRING_TRUTH, Counter, counter_simulator, spring_log


def run(agent, env, steps, explore=True, applied=lambda action: action, seed=0):
    """The actions advised, and the observations that they led to."""
    observation, actions, seen = env.reset(seed=seed)[0], [], []
    for step in range(steps):
        observation = np.array(observation)  # some envs reuse theirs
        actions.append(agent.act(observation, explore=explore(step) if callable(explore) else explore))
        action = applied(actions[-1])
        after, reward, terminated, truncated, _ = env.step(action)
        agent.update(observation, action, reward, after, terminated, truncated)
        seen.append(np.array(after))
        observation = env.reset()[0] if terminated or truncated else after
    return np.array(actions), np.array(seen)


def replay(agent, observations, actions, rewards):
    for step in zip(observations, actions, rewards, observations[1:], strict=False):
        agent.update(*step)
    return agent


def spring(simulator=SPRING, **options):
    return SimulatorEnv(simulator, SPRING_TRUTH, **options)


class Recorded(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.actions, self.seed = [], 0

    def reset(self, *, seed=None, options=None):
        seed, self.seed = self.seed, None
        return self.env.reset(seed=seed)

    def step(self, action):
        self.actions.append(action)
        return self.env.step(action)


@pytest.mark.parametrize(("kind", "steps"), [(ABCThompson, 60), (BCRActorCritic, 5000)])
def test_the_loop_takes_the_very_actions_that_learn_takes(kind, steps):
    ours, theirs = (Recorded(gym.make("CartPole-v1", max_episode_steps=25)) for _ in range(2))
    agent = kind(ours, seed=0)
    run(agent, ours, steps)
    kind(theirs, seed=0).learn(steps)
    assert ours.actions == theirs.actions
    assert agent.num_timesteps == steps


@pytest.mark.parametrize("explore", [True, False, lambda step: step % 7 < 3])
def test_the_action_really_applied_is_what_is_learned_from(explore):
    agent = ABCThompson(simulator=SPRING, planner="lqr", seed=0)
    advised, _ = run(agent, spring(), 50, explore, applied=lambda action: action / 2)
    (episode,) = agent.history
    np.testing.assert_array_equal(episode.actions, advised / 2)
    assert agent.posterior.mean() == pytest.approx(SPRING_TRUTH, rel=0.01)


@pytest.mark.parametrize("rewarded", [True, False])
def test_updates_alone_give_the_posterior_that_observe_gives(rewarded, monkeypatch):
    monkeypatch.setattr(LQRPlanner, "plan", None)
    observations, actions, rewards, _ = spring_log(30)
    ours, theirs = (ABCThompson(simulator=SPRING, planner="lqr", seed=0) for _ in range(2))
    replay(ours, observations, actions, rewards if rewarded else [None] * 30)
    theirs.observe(observations, actions, rewards if rewarded else None)
    assert ours.posterior.mean() == theirs.posterior.mean()
    ours.save(file := io.BytesIO())
    (episode,) = ABCThompson.load(file, simulator=SPRING).history
    assert len(episode) == 30 and (episode.rewards is not None) == rewarded


def test_episodes_end_at_an_ending_or_a_gap():
    agent = ABCThompson(simulator=counter_simulator(), seed=0)
    for start, ending in [
        (3, {}),
        (4, {"terminated": True}),
        (0, {}),
        (1, {}),
        (7, {"truncated": True}),
        (8, {}),
    ]:
        agent.update([start], 1, 0.0, [start + 1], **ending)
    told = [(e.observations[:, 0].tolist(), e.terminated, e.from_reset) for e in agent.history]
    assert told == [
        ([3, 4, 5], True, False),
        ([0, 1, 2], False, True),
        ([7, 8], False, False),
        ([8, 9], False, False),
    ]


def test_the_loop_and_learn_take_turns():
    env = Counter()
    agent = ABCThompson(env, simulator=counter_simulator(), seed=0).learn(2)
    run(agent, env, 3)
    agent.learn(2, reset_num_timesteps=False)
    assert [e.observations[:, 0].tolist() for e in agent.history] == [[0, 1, 2], [0, 1, 2, 3], [0, 1, 2]]
    with pytest.raises(RuntimeError, match="use `predict`"):
        agent.learn(2, lambda *_: agent.act([0.0]))


def test_asking_twice_is_not_another_step():
    once, twice = (ABCThompson(simulator=SPRING_POSITION, planner="lqr", seed=0) for _ in range(2))
    observations, actions, rewards, _ = spring_log(12, simulator=SPRING_POSITION)
    for step in zip(observations, actions, rewards, observations[1:], strict=False):
        assert once.act(step[0]) == twice.act(step[0]) == twice.act(step[0])
        once.update(*step)
        twice.update(*step)


def test_playing_the_best_replans_only_as_the_data_grows():
    planned_at = []

    class Counted(LQRPlanner):
        def plan(self, *arguments):
            planned_at.append(agent.num_timesteps)
            return super().plan(*arguments)

    agent = ABCThompson(simulator=SPRING, planner=Counted(), seed=0)
    _, seen = run(agent, spring(), 100, explore=False)
    assert planned_at == [0, 8, 16, 24, 32, 40, 50, 63, 79, 99]
    assert seen[-20:, 0] == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("told", [True, False])
def test_the_best_policy_keeps_its_own_memory(told):
    env = spring(SPRING_POSITION)
    agent = ABCThompson(simulator=SPRING_POSITION, planner="lqr", seed=0)
    agent.observe(*spring_log(200, simulator=SPRING_POSITION))
    agent.save(file := io.BytesIO())
    reference, state = ABCThompson.load(file, simulator=SPRING_POSITION), None
    observation = env.reset(seed=3)[0]
    for _ in range(20):
        action = agent.act(observation, explore=False)
        expected, state = reference.predict(observation, state, deterministic=True)
        assert action == pytest.approx(expected, abs=1e-3)
        agent.predict([-2.0], deterministic=True)  # another caller, with another system
        after, reward, *_ = env.step(action)
        if told:
            agent.update(observation, action, reward, after)
        observation = after


def test_a_sampler_that_replays_policies_gets_only_the_steps_that_one_chose():
    agent = ABCThompson(simulator=SPRING, sampler=SMC(simulations=200), planner="lqr", seed=0)
    run(
        agent,
        wrappers.TimeLimit(spring(), 50),
        12,
        explore=lambda step: not 5 <= step < 8,
    )
    parts = [(len(episode), episode.policy is not None) for episode in agent.history]
    assert parts == [(5, True), (3, False), (4, True)]
    with pytest.warns(PosteriorWarning) as caught:
        _ = agent.posterior
    assert any("3 steps are left out" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("kind", [ABCThompson, BCRActorCritic])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observation": [[1.0], [1.0]]}, r"shape \(1,\)"),
        ({"next_observation": [np.inf]}, "next observation .* not finite"),
        ({"action": 2}, r"not in Discrete\(2\)"),
        ({"action": 0.5}, "not in Discrete"),
        ({"action": "left"}, "must be numbers"),
        ({"reward": np.inf}, "reward inf is not finite"),
        ({"reward": [1.0, 2.0]}, "reward must have shape"),
        ({"truncated": {}}, "True or False"),
    ],
)
def test_a_bad_step_is_named_and_changes_nothing(kind, change, message):
    code = {"simulator": counter_simulator()} if kind is ABCThompson else {}
    agent = kind(Counter(), seed=0, **code)
    agent.update([0.0], agent.act([0.0]), 0.0, [1.0])
    step = {"observation": [1.0], "action": agent.act([1.0]), "reward": 0.0, "next_observation": [2.0]}
    with pytest.raises((ValueError, TypeError), match=message):
        agent.update(**step | change)
    agent.update(**step)
    assert agent.num_timesteps == 2
    if kind is ABCThompson:
        assert [len(episode) for episode in agent.history] == [2]


def test_a_bandit_learns_in_the_loop_past_its_default_budget_and_from_its_best_policy_too():
    env = arms([0.0, 1.0, 0.3])
    agent = BCRActorCritic(env, policies=constants(3), seed=0)
    run(agent, env, 5100)
    before = agent.summary().pulls
    assert run(agent, env, 20, explore=False)[0].tolist() == [1] * 20
    assert (agent.summary().pulls - before).tolist() == [0, 20, 0]
    assert before.sum() == 5100 and before[1] > 4900


def test_a_policy_is_scored_only_for_whole_episodes_of_its_own_actions():
    env = Levers(2, lambda action, clock, rng: action + 1, limit=4)
    agent = BCRActorCritic(env, policies=constants(1), pull="episode", seed=0)
    overrides = iter([0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0])
    with pytest.warns(UserWarning, match="scores no policy"):
        run(agent, env, 12, applied=lambda action: next(overrides))
    assert (agent.summary().pulls.tolist(), agent.summary().mean.tolist()) == ([2], [4.0])
    with pytest.raises(ValueError, match="cannot be None"):
        agent.update([0.0], 0, None, [0.0])


class Alternating:
    """A recurrent policy: 0, 1, 0, ... from the start of each episode."""

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        count = np.where(episode_start, 0, 0 if state is None else state[0])
        return count % 2, (count + 1,)


@pytest.mark.parametrize("explore", [True, False])
def test_a_recurrent_policy_keeps_its_state_within_an_episode(explore):
    env = Levers(2, lambda action, clock, rng: action, limit=3)
    agent = BCRActorCritic(env, policies=[Alternating()], pull="episode", seed=0)
    assert run(agent, env, 6, explore)[0].tolist() == [0, 1, 0, 0, 1, 0]
