"""The `abc-agents` command's arguments."""

import os

import pytest

from abc_agents import cli


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        cli.main(list(arguments))
    printed = capsys.readouterr()
    assert (stop.value.code, printed.out) == (2, "")  # a run begins by printing its task
    return printed.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--seed", "-1"], "--seed: must be at least 0"),
        (["--steps", "0"], "--steps: must be at least 1"),
        (["--episodes", "many"], "invalid integer"),
        (["--figure", "."], "is a folder"),
        (["--figure", "plots/"], "is a folder"),
        (["--figure", "figure.xyz"], "'xyz' is not supported"),
        (["--figure", "missing/figure.png"], "No such file or directory"),
        (["--figure", "x" * 300 + ".png"], "too long"),
        (["--figure", "figure.png", "--seed", "-1"], "--seed"),
    ],
)
def test_bad_arguments_are_usage_errors_that_leave_nothing(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in refusal(capsys, *arguments)
    assert not list(tmp_path.iterdir())


def test_a_figure_without_permission_is_refused(tmp_path, capsys):
    tmp_path.chmod(0o500)
    if os.access(tmp_path, os.W_OK):
        pytest.skip("this user may write anywhere")
    assert "Permission denied" in refusal(capsys, "--figure", str(tmp_path / "figure.png"))


def test_an_earlier_figure_survives_the_check(tmp_path, capsys):
    (figure := tmp_path / "figure.png").write_bytes(b"earlier")
    refusal(capsys, "--figure", str(figure), "--seed", "-1")
    assert figure.read_bytes() == b"earlier"


def test_the_figure_is_saved_where_the_command_says(tmp_path, capsys):
    cli.main(["MountainCar-v0", "--steps", "10", "--episodes", "1", "--figure", str(tmp_path / "figure")])
    assert f"Saved {tmp_path / 'figure.png'}" in capsys.readouterr().out
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
