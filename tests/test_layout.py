"""Imports point one way."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PARTS = {"inference", "planning", "bandit"}


def imported(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((prefix + alias.name).split(".") for alias in node.names)


def test_the_envs_know_nothing_of_the_agents():
    assert "abc_agents" not in {name[0] for name in imported("envs")}


@pytest.mark.parametrize("part", sorted({"simulation", *PARTS}))
def test_each_part_leans_only_on_simulation(part):
    used = {name[1] for name in imported(f"abc_agents/{part}") if name[0] == "abc_agents"}
    assert used <= {part, "core", "simulation", "real_env"}
