"""The measured records' benchmark, on made-up records of the same kind."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.measured import command, models
from benchmarks.measured.records import RECORDS
from benchmarks.yardstick.forecasting import forecast_error
from benchmarks.yardstick.least_squares import least_squares

TRUTHS = {
    "tanks": models.TANKS.params(k1=0.05, k2=0.05, k3=0.06, k4=0.04, k5=0.5),
    "emps": models.EMPS.params(mass=80, viscous=250, coulomb=25, offset=2),
    "building": models.BUILDING.params(heating=0.1, room_from_radiator=0.04, wall_from_outside=0.004),
    "double_pendulum": models.DOUBLE_PENDULUM.params(m2=0.7, r2=0.18, coulomb1=0.09),
}
NOISE = {"tanks": 0.02, "emps": 1e-6, "building": 0.02, "double_pendulum": 1e-4}


def held(rng, low, high, rows, hold):
    return rng.uniform(low, high, (rows // hold + 1, np.size(low))).repeat(hold, axis=0)[:rows]


def run(name, simulator, state, actions, rng):
    states = [state]
    for action in actions[:-1]:
        states.append(simulator.step(states[-1], tuple(action), TRUTHS[name], ())[0])
    readings = np.array(states)[:, : simulator.observation_space.shape[0]]
    return readings + NOISE[name] * rng.standard_normal(readings.shape)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("records"), np.random.default_rng(0)

    def write(file, columns, *arrays):
        pd.DataFrame(np.column_stack(arrays), columns=columns.split()).to_csv(folder / file)

    for part, upper in (("train", 4.0), ("test", 7.0)):
        pump, volts = held(rng, 1, 4.5, 300, 20), held(rng, -3, 3, 1500, 150)
        write(f"tanks_{part}.csv", "pump level", pump, run("tanks", models.TANKS, (5.0, upper), pump, rng))
        write(
            f"emps_{part}.csv", "voltage position", volts, run("emps", models.EMPS, (0.0, 0.01), volts, rng)
        )
    inputs = held(rng, [0, 0], [60, 12], 24 * 20, 6)
    write(
        "building.csv", "Ph Ta Ti", inputs, run("building", models.BUILDING, (18.0, 17.0, 20.0), inputs, rng)
    )
    for number in range(3):
        torques, dt = held(rng, [-0.6, -0.4], [0.6, 0.4], 600, 60), rng.uniform(0.002, 0.003, 600)
        seen = run("double_pendulum", models.DOUBLE_PENDULUM, (0.0,) * 4, np.c_[torques, dt], rng)
        columns = "time pos_meas1 pos_meas2 vel_meas1 vel_meas2 tau_meas1 tau_meas2"
        write(f"double_pendulum_{number}.csv", columns, dt.cumsum() - dt, seen, torques)
    return folder


@pytest.mark.parametrize(
    ("name", "limit"), [("tanks", 0.03), ("emps", 0.1), ("building", 0.03), ("double_pendulum", 0.005)]
)
def test_the_truth_and_least_squares_forecast_to_about_the_noise(folder, name, limit):
    problem = RECORDS[name].load(folder)
    assert forecast_error(problem, TRUTHS[name]._asdict()) < limit
    assert forecast_error(problem, least_squares(problem)) < limit
    assert forecast_error(problem, problem.simulator.params()._asdict()) > 3 * limit


def test_the_building_is_forecast_for_ten_days_that_the_fit_never_saw(folder):
    problem, inside = RECORDS["building"].load(folder), pd.read_csv(folder / "building.csv")["Ti"]
    assert np.array_equal(problem.logs[0].observations.ravel(), inside[:-240])
    assert np.array_equal(problem.test.observations[problem.known :, 0].T.ravel(), inside[-240:])


def test_the_command_prints_the_posterior_beside_least_squares(folder, capsys):
    command.main(["--data", str(folder), "--records", "tanks"])
    header, _, row = (
        [cell.strip() for cell in line.split("|")] for line in capsys.readouterr().out.splitlines()
    )
    cells = dict(zip(header, row, strict=True))
    assert float(cells["Mean forecast"]) == pytest.approx(NOISE["tanks"], rel=0.5)
    assert float(cells["Least squares"]) == pytest.approx(NOISE["tanks"], rel=0.5)


def test_without_data_it_says_where_the_records_are_published(capsys):
    command.main([])
    assert "nonlinearbenchmark.org" in capsys.readouterr().out


def test_a_missing_file_is_named_before_any_fit(tmp_path, capsys):
    with pytest.raises(SystemExit):
        command.main(["--data", str(tmp_path)])
    assert "tanks_train.csv" in capsys.readouterr().err
