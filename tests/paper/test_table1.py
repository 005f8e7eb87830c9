"""The benchmark resumes, and reports what it ran."""

import pytest

from benchmarks.paper import table1
from benchmarks.paper.protocol import Size


def test_an_interrupted_table_resumes_to_the_same_result(tmp_path):
    path, arguments = (
        tmp_path / "runs.jsonl",
        (Size(runs=3, episodes=5), ["Pendulum"], ["random", "LSPI-data"]),
    )
    table1.complete(path, *arguments)
    whole = path.read_text()
    path.write_text(whole[: len(whole) // 2 + 9])
    table1.complete(path, *arguments)
    assert path.read_text() == whole
    assert list(table1.read(path)["Pendulum", "random"].values()) == pytest.approx([-0.93] * 3, abs=0.03)


def test_a_cell_is_marked_when_two_standard_errors_below_the_paper():
    assert table1.cell({0: 10.0, 1: 12.0}, 12.5) == "11.0 ± 1.0 (12.5)"
    assert table1.cell({0: 10.0, 1: 12.0}, 13.5) == "11.0 ± 1.0 (13.5) !"
