"""What the library finds out about an env, and how it then steps it."""

import math

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

from abc_agents import ABCThompson, Simulator
from abc_agents.simulation.black_box import SimulatorWarning
from abc_agents.simulation.model import build_model
from abc_envs import MODELS
from abc_envs.compiled import Batch
from abc_envs.hidden import make_with_physics
from abc_envs.prior import around
from benchmarks.black_box.tasks import CART_PRIOR, Cart, SealedCart, lunar_lander, pendulum

pytestmark = pytest.mark.filterwarnings("error")


def column(*values):
    return np.array(values, dtype=float)[:, None]


def model_of(make_env, prior=CART_PRIOR, **accessors):
    return build_model(Simulator.from_env(make_env, prior=prior, **accessors))[0]


def cartpole(**params):
    return make_with_physics("CartPole-v1", params)


class LaggingCart(Cart):
    """Each action takes effect one step late, and `.state` does not say so."""

    def reset(self, **kwargs):
        self.pending = np.zeros(1)
        return super().reset(**kwargs)

    def step(self, action):
        action, self.pending = self.pending, action
        return super().step(action)


def test_pendulum_has_one_angle_and_steps_as_gymnasium_does():
    model, _ = build_model(pendulum())
    assert (model.rewindable, model.state_size, model.periodic) == (True, 2, (0,))
    assert not model.noisy_steps and not model.observes_state
    env = make_with_physics("Pendulum-v1", {"g": 12.0, "m": 0.8, "l": 1.1})
    env.reset(seed=3)
    params, start = column(12.0, 0.8, 1.1), column(*env.unwrapped.state)
    observation, reward, *_ = env.step(np.array([1.5], dtype=np.float32))
    outcome = model.step(start, column(1.5), params)
    assert model.observe(outcome.states, params)[:, 0] == pytest.approx(observation)
    assert outcome.rewards == pytest.approx([reward])


def test_noise_drives_the_envs_own_draws():
    model = model_of(Cart)
    assert model.noisy_steps and model.observes_state
    speeds = model.step(column(0, 0), column(0), column(1, 0.2), np.array([[-2.0, 0.0, 1.0]])).states[1]
    assert speeds == pytest.approx([-0.2, 0.0, 0.1])


def test_a_step_into_failure_pays_the_same_twice():
    model = model_of(cartpole, {"length": around(0.5)})
    falling = column(0, 0, 0.205, 2.0)
    outcomes = [model.step(falling, column(0), column(0.5)) for _ in range(2)]
    assert [(o.rewards[0], o.terminated[0]) for o in outcomes] == [(1.0, True)] * 2


def test_params_may_change_at_each_step_as_in_the_compiled_model():
    rng, compiled = np.random.default_rng(0), Batch(MODELS["CartPole-v1"])
    prior, model = compiled.simulator.prior, model_of(cartpole, {"length": around(0.5)})
    params = np.tile(prior.median[:, None], (12, 1, 2))
    lengths = params[:, [prior.names.index("length")]] = rng.uniform(0.25, 1.0, (12, 1, 2))
    starts, actions = rng.uniform(-0.1, 0.1, (4, 8)), rng.integers(2, size=(12, 1, 8)).astype(float)
    outcome = model.rollout(starts, actions, lengths, gamma=0.9)
    assert 0 < outcome.terminated.sum() < 8
    np.testing.assert_allclose(
        np.vstack(outcome), np.vstack(compiled.rollout(starts, actions, params, gamma=0.9))
    )


def test_an_observation_follows_the_params_that_it_is_asked_under():
    class Gauged(Cart):
        def _get_obs(self):
            return self.push * self.state

        def step(self, action):
            rest = super().step(action)[1:]
            return self._get_obs(), *rest

    model = model_of(Gauged)
    states = model.step(column(1, 1), column(0), column(1, 0.2)).states
    assert model.observe(states, column(2, 0.2)) == pytest.approx(2 * states)


def test_state_kept_beside_the_state_attribute_is_found_out():
    with pytest.warns(SimulatorWarning, match="cannot be restored.*get_state"):
        assert not model_of(LaggingCart).rewindable


def test_accessors_make_an_env_rewindable():
    def set_state(env, state):
        env.state, env.pending = state[:2], state[2:]

    model = model_of(LaggingCart, get_state=lambda env: np.r_[env.state, env.pending], set_state=set_state)
    assert model.rewindable
    assert model.step(column(0, 0, 1, 0, 0)[: model.state_size], column(0), column(1, 0.2)).states[1] == 0.3


def test_an_env_without_settable_state_gets_whole_episode_abc():
    agent = ABCThompson(simulator=Simulator.from_env(SealedCart), prior=CART_PRIOR)
    assert not agent.problem.model.rewindable and agent.sampler.replays_policy
    with pytest.raises(ValueError, match="state"):
        ABCThompson(simulator=Simulator.from_env(SealedCart), prior=CART_PRIOR, planner="shooting")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # from Box2D's bindings
def test_box2d_cannot_be_rewound():
    pytest.importorskip("Box2D")
    assert not build_model(lunar_lander())[0].rewindable


def test_a_parameter_that_the_factory_leaves_without_effect_is_named():
    def careless(masscart, length):
        env = gym.make("CartPole-v1")
        env.unwrapped.masscart, env.unwrapped.length = masscart, length  # `total_mass` goes stale
        return env

    with pytest.warns(SimulatorWarning, match="Changing masscart had no effect"):
        model_of(careless, {"masscart": around(1.0), "length": around(0.5)})


def test_a_factory_that_hands_out_one_env_is_refused():
    env = Cart()

    def reconfigure(push, drag):
        env.push, env.drag = push, drag
        return env

    with pytest.raises(ValueError, match="new env"):
        model_of(reconfigure)


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="function that builds an env"):
        Simulator.from_env(Cart())
    with pytest.raises(ValueError, match="both"):
        Simulator.from_env(Cart, get_state=lambda env: env.state)
    with pytest.raises(TypeError, match="psuh"):
        model_of(Cart, {"psuh": stats.uniform(1, 1)})
    with pytest.raises(TypeError, match=r"gymnasium\.Env"):
        model_of(lambda push, drag: None)


def test_a_clock_outside_the_state_is_found():
    class Timed(gym.Env):
        observation_space = action_space = gym.spaces.Box(-9, 9, (1,))

        def reset(self, *, seed=None, options=None):
            self.state, self.clock = np.zeros(1), 0
            return self.state.copy(), {}

        def step(self, action):
            self.state, self.clock = 0.5 * self.state + 0.1 * action, self.clock + 1
            return self.state.copy(), 0.0, self.clock >= 500, False, {}

    with pytest.warns(SimulatorWarning, match="did not repeat"):
        assert not ABCThompson(simulator=Simulator.from_env(Timed)).problem.model.rewindable


class Tank(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 5, (1,), np.float64), gym.spaces.Box(0, 1, (1,))

    def __init__(self, drain):
        self.drain = drain

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([0.5])
        return self.state.copy(), {}

    def step(self, action):
        self.state = np.array([max(self.state[0] + action[0] - self.drain * math.sqrt(self.state[0]), 0.0)])
        return self.state.copy(), 0.0, False, False, {}


def test_a_state_that_the_env_never_meets_is_a_breakdown():
    model = model_of(Tank, {"drain": around(0.5)})
    after = model.step(np.array([[-1.0, 4.0]]), column(0.0), column(0.5)).states
    np.testing.assert_array_equal(after, [[np.nan, 3.0]])
