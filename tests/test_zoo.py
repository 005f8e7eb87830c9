"""Both agents through RL Zoo's own `train` and `enjoy`, as docs/rl-zoo.md describes."""

import json
import re
import subprocess
import sys

import pytest

from abc_agents import ABCThompson, BCRActorCritic, zoo

# Importing rl_zoo3 patches Gymnasium, so the commands run in another process. They share its imports.
DRIVER = """
import json, runpy, sys
for command in json.loads(sys.argv[1]):
    sys.argv[1:] = command.split()
    runpy.run_module("abc_agents.zoo", run_name="__main__")
    sys.modules.pop("abc_agents.zoo", None)  # the Zoo empties its `hyperparams`
    print("=== next ===")
"""

COMMANDS = {
    "train abc": "train --algo abc --env Pendulum-v1 --env-kwargs g:14.0 -n 60 --seed 0"
    " --eval-freq 60 --eval-episodes 1",
    "enjoy abc": "enjoy --algo abc --env Pendulum-v1 -f logs --no-render -n 1000",
    "resume abc": "train --algo abc --env Pendulum-v1 --env-kwargs g:14.0 -n 20 --seed 1"
    " -i logs/abc/Pendulum-v1_1/Pendulum-v1.zip",
    "train bcr": "train --algo bcr --env CartPole-v1 --conf-file bcr.yml --seed 0",
    "enjoy bcr": "enjoy --algo bcr --env CartPole-v1 -f logs --no-render -n 1500",
}


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zoo")
    (folder / "bcr.yml").write_text("CartPole-v1: {policy: unused, n_timesteps: 10000, pull: episode}")
    command = [sys.executable, "-c", DRIVER, json.dumps(list(COMMANDS.values()))]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder / "logs", dict(zip(COMMANDS, done.stdout.split("=== next ==="), strict=False))


def mean_reward(output):
    return float(re.search(r"Mean reward: (\S+)", output)[1])


def test_both_agents_train_and_replay(session):
    logs, output = session

    abc = ABCThompson.load(logs / "abc/Pendulum-v1_1/Pendulum-v1.zip")
    assert abc.num_timesteps == 60
    drawn = abc.posterior.sample(100)
    assert drawn["g"] / drawn["l"] == pytest.approx(14, rel=0.02)  # the prior's median is 10
    assert (logs / "abc/Pendulum-v1_1/best_model.zip").exists()
    assert mean_reward(output["enjoy abc"]) > -500  # random actions score about -1200

    resumed = ABCThompson.load(logs / "abc/Pendulum-v1_2/Pendulum-v1.zip")
    assert sum(map(len, resumed.history)) == 80

    bcr = BCRActorCritic.load(logs / "bcr/CartPole-v1_1/CartPole-v1.zip")
    assert (bcr.num_timesteps, bcr.pull) == (10_000, "episode")
    assert mean_reward(output["enjoy bcr"]) > 100  # random actions score about 22


@pytest.mark.parametrize("words", [[], ["plot"]])
def test_an_unknown_command_gets_the_usage(monkeypatch, words):
    monkeypatch.setattr(sys, "argv", ["zoo", *words])
    with pytest.raises(SystemExit, match="train,enjoy"):
        zoo.main()
