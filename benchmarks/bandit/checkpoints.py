"""Regret in choosing among 60 PPO checkpoints with 150 episodes, with and without a simulator.

Each run's real system is a new draw from the task's prior, so no checkpoint was trained on it.
"""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import ConvertCallback, StopTrainingOnMaxEpisodes

from abc_agents import BCRActorCritic
from abc_envs import MODELS, Simulator, SimulatorEnv
from abc_envs.vector_env import SimulatorVectorEnv
from benchmarks.bandit.common import episode_returns, estimate, parser
from benchmarks.bandit.zoo import SETTINGS, Actor, checkpoints
from benchmarks.recording import report

EPISODES, EARLY, SAMPLES = 150, 30, 50


def miswired(simulator: Simulator) -> Simulator:
    """A badly wrong model: every action pushes the opposite way."""
    step, space = simulator.step, simulator.action_space
    last = int(space.n) - 1 if isinstance(space, gym.spaces.Discrete) else 0

    def reversed_choice(state: Any, action: int, params: Any, noise: Any) -> Any:
        return step(state, last - action, params, noise)

    def reversed_force(state: Any, action: tuple[float], params: Any, noise: Any) -> Any:
        return step(state, (-action[0],), params, noise)

    shared = "observe", "prior", "observation_space", "action_space", "noise", "periodic"
    same = {name: getattr(simulator, name) for name in shared}
    return Simulator(reversed_choice if last else reversed_force, simulator.reset, **same)


def ucb_pulls(returns: np.ndarray, exploration: float, rng: np.random.Generator) -> np.ndarray:
    """UCB1's pulls of each checkpoint, with returns scaled by the range seen so far."""
    pulls, totals = np.zeros((2, len(returns)))
    seen: list[float] = []
    for t in range(EPISODES):
        lever = t
        if t >= len(returns):
            lever = int(
                np.argmax(totals / pulls + exploration * np.ptp(seen) * np.sqrt(2 * np.log(t) / pulls))
            )
        seen.append(rng.choice(returns[lever]))
        pulls[lever] += 1
        totals[lever] += seen[-1]
    return pulls


def regrets(task: str, actors: list[Actor], seed: int) -> dict[str, float]:
    """Each player's regret on one real system."""
    simulator, limit = MODELS[task], gym.spec(task).max_episode_steps or 0
    envs = SimulatorVectorEnv(simulator, num_envs=SAMPLES, max_episode_steps=limit, prior_seed=seed)
    returns = np.array([episode_returns(envs, actor.act, seed) for actor in actors])
    gaps = returns.mean(axis=1).max() - returns.mean(axis=1)

    def play(model: Simulator | None, episodes: int) -> dict[int, float]:
        """The agent's regret after the early episodes, and after all."""
        agent = BCRActorCritic(policies=actors, simulator=model, seed=seed)
        regret: dict[int, float] = {}

        def note(step: dict[str, Any], _: Any) -> bool:
            if step["dones"][0] and stop.n_episodes in (EARLY, episodes):
                pulls = agent.summary().pulls
                assert pulls.sum() == stop.n_episodes
                regret[stop.n_episodes] = float(pulls @ gaps)
            return True

        stop = StopTrainingOnMaxEpisodes(episodes)
        env = gym.make(replace(gym.spec(task), entry_point=partial(SimulatorEnv, simulator)), prior_seed=seed)
        agent.learn(env, EPISODES * limit, callback=[stop, ConvertCallback(note)])
        return regret

    cold, rng = play(None, EPISODES), np.random.default_rng(seed)
    return {
        "each in turn": EPISODES * gaps.mean(),
        "UCB1": ucb_pulls(returns, 1.0, rng) @ gaps,
        "UCB1 with a tenth of its bonus": ucb_pulls(returns, 0.1, rng) @ gaps,
        "cold start": cold[EPISODES],
        "miswired simulator": play(miswired(simulator), EPISODES)[EPISODES],
        "cold start, first 30": cold[EARLY],
        "simulator, first 30": play(simulator, EARLY)[EARLY],
    }


def main() -> None:
    command = parser(__doc__, runs=40)
    command.add_argument("--tasks", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    command.add_argument("--cache", type=Path, help="a folder that keeps the checkpoints for the next run")
    args = command.parse_args()
    for task in args.tasks:
        with tempfile.TemporaryDirectory() as scratch:
            actors = checkpoints(task, args.cache or Path(scratch))
        rows = [regrets(task, actors, seed) for seed in range(args.runs)]
        results = {name: estimate([row[name] for row in rows]) for name in rows[0]}
        report(f"bandit_checkpoints_{task}", {"runs": args.runs, **results})


if __name__ == "__main__":
    main()
