"""A stiff reactor written as an ODE, beside SciPy's `solve_ivp` at equal accuracy."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from scipy import integrate, stats

from abc_agents import Simulator
from abc_envs.compiled import Batch
from benchmarks.recording import cpu_seconds, report

SETS, PEERS_SETS, STEPS = 1024, 12, 50
METHODS, TOLERANCES = ("LSODA", "BDF", "Radau"), 10.0 ** -np.arange(4, 12)
SCALE = np.array([1.0, 1e-4, 100.0])  # the variables' sizes, for SciPy's absolute tolerance


def derivative(state: Any, action: Any, p: Any) -> tuple[float, float, float]:
    """A feed turns into a short-lived intermediate, whose decay gives off heat. Time is in minutes."""
    feed, intermediate, temperature = state
    first = p.rate * math.exp(8750.0 * (1 / 350.0 - 1.0 / temperature)) * feed
    second = p.decay * intermediate
    cooling = p.cooling * (action[0] - temperature)
    return 1.0 - feed - first, first - second - intermediate, 350.0 - temperature + p.heat * second + cooling


def reactor() -> Simulator:
    return Simulator.from_ode(
        derivative,
        lambda p, noise: (0.8, 0.0, 325.0),
        dt=0.1,
        prior={
            "rate": stats.loguniform(0.5, 2),
            "decay": stats.loguniform(1e3, 1e5),
            "heat": stats.uniform(150, 80),
            "cooling": stats.uniform(1.5, 1.5),
        },
        observation_space=Box(-np.inf, np.inf, (3,), np.float64),
        action_space=Box(285.0, 310.0, (1,), np.float64),
    )


def by_scipy(
    simulator: Simulator, params: np.ndarray, actions: np.ndarray, method: str, tolerance: float
) -> np.ndarray:
    """Paths, (steps, state size, sets). The solver restarts where the action changes, as it must."""
    paths = np.empty((len(actions), len(SCALE), params.shape[1]))
    for i, values in enumerate(params.T.tolist()):
        p = simulator.params()._make(values)
        state = simulator.reset(p, ())
        for t, action in enumerate(actions[..., i].tolist()):
            state = paths[t, :, i] = integrate.solve_ivp(
                lambda _, x, action, p: derivative(x.tolist(), action, p),
                (0.0, p.dt),
                state,
                method,
                args=(action, p),
                rtol=tolerance,
                atol=tolerance * SCALE,
            ).y[:, -1]
    return paths


def by_us(batch: Batch, params: np.ndarray, actions: np.ndarray) -> np.ndarray:
    paths = [batch.reset(params, np.zeros((0, 1)))]
    for action in actions:
        paths.append(batch.step(paths[-1], action, params).states)
    return np.array(paths[1:])


def main() -> None:
    simulator, rng = reactor(), np.random.default_rng(0)
    batch, params = Batch(simulator, threads=1), simulator.prior.sample(SETS, rng)
    actions = rng.uniform(285, 310, (STEPS, 1, SETS))
    few = params[:, :PEERS_SETS], actions[..., :PEERS_SETS]
    exact = by_scipy(simulator, *few, "LSODA", 1e-13)

    def error(paths: np.ndarray) -> float:
        """The largest, in units of each variable's spread."""
        return float((np.abs(paths[..., :PEERS_SETS] - exact) / exact.std(axis=(0, 2))[:, None]).max())

    ours = error(by_us(batch, params, actions))
    speed = SETS * STEPS / cpu_seconds(lambda: by_us(batch, params, actions), 3)
    results: dict[str, Any] = {"from_ode": {"error": ours, "steps a second": speed}}
    for method in METHODS:  # each at the loosest tolerance that is within twice our error
        tolerance = next(
            t for t in TOLERANCES if (theirs := error(by_scipy(simulator, *few, method, t))) < 2 * ours
        )
        rate = PEERS_SETS * STEPS / cpu_seconds(lambda: by_scipy(simulator, *few, method, tolerance))  # noqa: B023
        results[method] = {
            "error": theirs,
            "tolerance": tolerance,
            "steps a second": rate,
            "ratio": speed / rate,
        }
    report("speed_ode", results)


if __name__ == "__main__":
    main()
