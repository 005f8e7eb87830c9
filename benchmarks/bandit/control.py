"""The default agent with no simulator: SigmoidPOMDP-v0, CartPole-v1 and Acrobot-v1."""

from typing import Any

import gymnasium as gym
import numpy as np
from scipy.optimize import minimize

from abc_agents import BCRActorCritic, GaussianCritic, SigmoidPolicies
from abc_envs.sigmoid.plant import Plant, advance
from benchmarks.bandit.common import POMDP, Recorded, episode_returns, estimate, parser
from benchmarks.recording import report

GOALS = {"CartPole-v1": (475, 7000), "Acrobot-v1": (-100, 14_000)}  # the return, and the budget
CHECK_EVERY, CHECK_EPISODES = 1000, 20


def constant_rewards(plant: Plant, actions: np.ndarray) -> np.ndarray:
    """The long-run reward of holding each column of `actions`, averaged over eight starts."""
    held = np.repeat(actions, 8, axis=1)
    states = np.tile(np.random.default_rng(0).uniform(-1, 1, (len(plant.mu), 8)), actions.shape[1])
    rewards = []
    for _ in range(80):
        states = advance(plant.mu, states, held)
        rewards.append(plant.rewards(states))
    return np.mean(rewards[40:], axis=0).reshape(-1, 8).mean(axis=1)


def best_constant_reward(plant: Plant) -> float:
    """That of the best constant action that a search with full knowledge of the plant finds."""
    size = plant.action_size

    def loss(action: np.ndarray) -> tuple[float, np.ndarray]:
        nudge = np.where(action > 0, -1e-5, 1e-5)  # inwards, as actions are clipped
        losses = -constant_rewards(plant, np.column_stack([action, action[:, None] + np.diag(nudge)]))
        return losses[0], (losses[1:] - losses[0]) / nudge

    guesses = np.random.default_rng(0).uniform(-1, 1, (size, 200))
    starts = guesses.T[np.argsort(constant_rewards(plant, guesses))[-3:]]
    return -min(minimize(loss, start, jac=True, bounds=[(-1, 1)] * size, tol=1e-5).fun for start in starts)


def sigmoid(instance: int) -> dict[str, float]:
    """Mean rewards per step on one plant."""
    env, paper_env = (Recorded(gym.make(POMDP, instance=instance)) for _ in range(2))
    agent = BCRActorCritic(seed=instance).learn(env, 5000)
    paper = BCRActorCritic(
        policies=SigmoidPolicies(), critic=GaussianCritic(100.0), pull=1, temperature=1, seed=instance
    )
    paper.learn(paper_env, 5000)
    envs = gym.make_vec(POMDP, 2, "sync", instance=instance)
    plant = Plant.draw(instance)
    return {
        "last 1,000 steps": float(np.mean(env.rewards[-1000:])),
        "predict": episode_returns(envs, lambda seen: agent.predict(seen)[0], seed=1000).mean() / 1000,
        "Algorithm 1, last 1,000 steps": float(np.mean(paper_env.rewards[-1000:])),
        "zero action": constant_rewards(plant, np.zeros((plant.action_size, 1)))[0],
        "best constant action": best_constant_reward(plant),
    }


def classic(task: str, seed: int) -> tuple[float, float]:
    """The real steps after which `predict` first met the goal, and its return when the budget was spent."""
    goal, budget = GOALS[task]
    agent, envs = BCRActorCritic(seed=seed), gym.make_vec(task, CHECK_EPISODES)
    reached = np.inf

    def evaluate() -> float:
        return episode_returns(envs, lambda seen: agent.predict(seen)[0], 1000 + agent.num_timesteps).mean()

    def check(*_: Any) -> bool:
        nonlocal reached
        if reached == np.inf and agent.num_timesteps % CHECK_EVERY == 0 and evaluate() >= goal:
            reached = agent.num_timesteps
        return True

    agent.learn(gym.make(task), budget, callback=check)
    return reached, evaluate()


def main() -> None:
    runs = parser(__doc__, runs=30).parse_args().runs
    rows = [sigmoid(instance) for instance in range(runs)]
    results: dict[str, Any] = {f"sigmoid, {name}": estimate([row[name] for row in rows]) for name in rows[0]}
    for task in GOALS:
        steps, final = np.array([classic(task, seed) for seed in range(runs)]).T
        results[task] = {
            "median steps to the goal": float(np.median(steps)) if np.median(steps) < np.inf else None,
            "runs that met it": int(np.isfinite(steps).sum()),
            "median final return": float(np.median(final).round(1)),
        }
    report("bandit_control", {"runs": runs, **results})


if __name__ == "__main__":
    main()
