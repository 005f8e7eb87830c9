import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO

from abc_agents import ABCThompson, BCRActorCritic, SigmoidPolicies
from abc_agents.bandit.linear_pool import CAPACITY
from abc_envs.sigmoid.plant import unit_box
from tests.bandit.tasks import Levers, arms, constants

POMDP = "abc_envs/SigmoidPOMDP-v0"


class Anything(gym.Env):
    """Shows random observations, and insists on valid actions."""

    def __init__(self, observation_space, action_space, pay=lambda seen, action: np.sum(action)):
        self.observation_space, self.action_space, self.pay = observation_space, action_space, pay
        observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        self.seen = self.observation_space.sample()
        return self.seen, {}

    def step(self, action):
        assert action in self.action_space and action.dtype == self.action_space.dtype
        return self.seen, float(self.pay(self.seen, action)), True, False, {}


class Counter:
    """A recurrent policy whose state is the number of steps it has seen in the episode."""

    def __init__(self):
        self.counts = []

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        count = np.where(episode_start, 0, state[0] if state else 0) + 1
        self.counts += count.tolist()
        return np.zeros(len(observation), int), (count,)


@pytest.mark.parametrize(
    "observations",
    [spaces.Box(-np.inf, np.inf, (3,)), spaces.Box(0, 255, (2, 2), np.uint8), spaces.Discrete(4, start=2)],
)
@pytest.mark.parametrize(
    "actions",
    [
        spaces.Box(-2, 3, (1,)),
        spaces.Box(0, 1, (2, 1), np.float64),
        spaces.Box(5, np.inf, (2,)),
        spaces.Box(-3, 3, (2,), np.int64),
        spaces.Discrete(3, start=-1),
    ],
)
def test_the_default_pool_acts_validly_and_improves(observations, actions):
    agent = BCRActorCritic(seed=0).learn(Anything(observations, actions), 400)
    chosen = [agent.predict(observations.sample().tolist())[0] for _ in range(20)]
    assert all(action in actions and action.shape == actions.shape for action in chosen)
    middle = (
        6
        if np.any(np.isinf(getattr(actions, "high", 0)))
        else np.mean([actions.sample() for _ in range(200)])
    )
    assert np.mean(chosen) > middle


def test_other_spaces_need_the_users_policies():
    env = Anything(spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3]))
    with pytest.raises(TypeError, match="Pass your own `policies`"):
        BCRActorCritic(env)
    agent = BCRActorCritic(policies=[lambda _: [0, 1], lambda _: (1, 2)], seed=0).learn(env, 20)
    assert agent.predict([0, 1])[0].tolist() == [1, 2]


def test_the_default_pool_learns_a_table_for_discrete_observations():
    env = Anything(spaces.Discrete(3), spaces.Discrete(3), lambda seen, action: action == (seen + 1) % 3)
    agent = BCRActorCritic(seed=0).learn(env, 3000)
    assert agent.predict([0, 1, 2])[0].tolist() == [1, 2, 0]


def test_the_default_pool_ignores_the_units_of_the_observation():
    def returns(scale):
        env = gym.make("CartPole-v1")
        env = gym.wrappers.TransformObservation(
            env, lambda seen: seen * scale, spaces.Box(-np.inf, np.inf, (4,))
        )
        return [episode["r"] for episode in BCRActorCritic(seed=0).learn(env, 1500).ep_info_buffer]

    assert returns(np.float32([1024, 1, 1 / 1024, 64])) == returns(np.float32(1))


def test_the_default_pool_balances_the_pole():
    agents = [BCRActorCritic(seed=seed).learn(gym.make("CartPole-v1"), 7000) for seed in range(5)]
    assert np.median([agent.summary().mean[agent.best_policy] for agent in agents]) > 450


def test_the_default_pool_stays_small_and_passes_the_best_of_300_random_policies():
    agent = BCRActorCritic(seed=0).learn(gym.make(POMDP, instance=1), 5000)
    env = gym.make(POMDP, instance=1, noise=0.0)
    seen, rewards = env.reset(seed=0)[0], []
    for _ in range(100):
        seen, reward, *_ = env.step(agent.predict(seen)[0])
        rewards.append(reward)
    assert np.mean(rewards) > max(
        -0.15, gym.make("abc_envs/SigmoidBandit-v0", instance=1).unwrapped.means.max()
    )
    assert len(agent.summary().pulls) == CAPACITY


def test_every_sigmoid_policys_state_follows_the_action_really_issued():
    rng = np.random.default_rng(0)
    pool = SigmoidPolicies(5, state_size=3).build(unit_box(4), unit_box(2), rng)
    issued, states, memory = np.zeros(2), np.zeros((5, 3)), None
    for t, lever in enumerate([3, 0, 0, 4, 1]):
        seen = rng.uniform(-1, 1, 4)
        outputs = np.array(
            [2 / (1 + np.exp(-pool.theta[k] @ [*issued, *seen, *states[k]])) - 1 for k in range(5)]
        )
        issued, states = outputs[lever, :2], outputs[:, 2:]
        actions, memory = pool.step([lever], seen[None], memory, np.array([t == 0]), True)
        assert actions[0] == pytest.approx(issued, abs=1e-4)


@pytest.mark.parametrize("kind", ["sigmoid", "lstm"])
def test_episode_start_resets_only_the_flagged_env(kind):
    env = gym.make("Pendulum-v1")
    policies = SigmoidPolicies(3) if kind == "sigmoid" else [RecurrentPPO("MlpLstmPolicy", env, seed=0)]
    agent, seen = BCRActorCritic(env, policies=policies, seed=0), np.full((2, 3), 0.3)
    fresh, state = agent.predict(seen)
    carried, _ = agent.predict(seen, state)
    mixed, _ = agent.predict(seen, state, episode_start=[True, False])
    assert fresh[0] != carried[0]
    assert mixed.tolist() == [fresh[0].tolist(), carried[1].tolist()]


def test_a_recurrent_policy_sees_the_steps_that_others_take():
    counter = Counter()
    BCRActorCritic(policies=[counter, lambda _: 1], pull=1, seed=0).learn(
        Levers(2, lambda a, *_: a, limit=5), 15
    )
    assert counter.counts == [1, 2, 3, 4, 5] * 3


def test_models_and_functions_mix_and_the_one_that_balances_wins():
    env = gym.make("CartPole-v1", max_episode_steps=300)
    policies = [
        PPO("MlpPolicy", env, seed=0),
        DQN("MlpPolicy", env, seed=0, buffer_size=1),
        lambda seen: seen @ [0.1, 0.3, 3.0, 1.0] > 0,
        RecurrentPPO("MlpLstmPolicy", env, seed=0),
        BCRActorCritic(env),
    ]
    assert BCRActorCritic(policies=policies, seed=0).learn(env, 2000).best_policy == 2


def test_an_abc_thompson_can_be_a_lever():
    env = gym.make("CartPole-v1", max_episode_steps=60)
    agent = BCRActorCritic(policies=[lambda _: 0, ABCThompson(env, seed=0)], pull="episode", seed=0)
    assert agent.learn(env, 140).best_policy == 1


@pytest.mark.parametrize("action", [7, 0.5, None, [0, 1], np.nan, "left"])
def test_a_faulty_policy_is_named_before_any_real_step(action):
    env = arms([0, 1])
    with pytest.raises(ValueError, match="Policy 2 gave the action"):
        BCRActorCritic(policies=[*constants(2), lambda _: action]).learn(env, 10)
    assert not env.actions


def test_a_model_for_other_spaces_is_refused():
    with pytest.raises(ValueError, match="Policy 0 observes"):
        BCRActorCritic("CartPole-v1", policies=[PPO("MlpPolicy", "Acrobot-v1")])
