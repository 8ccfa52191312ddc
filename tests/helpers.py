"""Utilities for short runs: through the API, as a command in this process, or in a subprocess."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

import pytest

from sb3_control import fit
from sb3_control.config.overrides import explain_errors, rewrite
from sb3_control.errors import Interrupted
from sb3_control.runs.directory import Run
from sb3_control.wrappers import TimeLimit
from tests.players import make_player

ROOT = Path(__file__).parents[1]
ON_POLICY = ["ppo", "a2c", "trpo"]
ALGOS = ["ddpg", "td3", "d4pg", "sac", "tqc", *ON_POLICY]
posix = pytest.mark.skipif(sys.platform == "win32", reason="It needs signals, terminals or modes of POSIX")
QUIET = ["wandb.mode=disabled", "threads=1"]


def tiny(algo="ddpg"):
    """Return overrides for three Reacher arms, 20-step episodes, a large goal and small networks."""
    common = [f"algo={algo}", "env.num_agents=3", "env.max_episode_steps=20", "env.goal_size=22", *QUIET]
    common += ["algo.policy_kwargs.net_arch=[16,16]", "net.critic_arch=null"]
    if algo in ON_POLICY:
        own = {"ppo": ["algo.batch_size=12", "algo.n_epochs=2"], "trpo": ["algo.batch_size=12"]}
        return [*common, "algo.n_steps=8", *own.get(algo, [])]
    updates = ["algo.train_freq=1", "algo.gradient_steps=1", "optim.plateau.score=null"]
    return [*common, *updates, "algo.learning_starts=30", "algo.batch_size=16", "algo.buffer_size=150"]


def pendulum(algo):
    return [*tiny(algo), "env=pendulum", "env.goal_size=null", "env.solve_score=null"]


def command(*arguments, module="sb3_control.__main__"):
    """Run a command in this process, and let its errors propagate."""
    with explain_errors():
        import_module(module).main(rewrite([str(argument) for argument in arguments]))


def train_run(directory, *overrides, **options):
    return fit(*overrides, run_dir=directory, **options)


def stop_at(step, monkeypatch, *arguments):
    """Run a command, and send this process SIGTERM during the given env step."""
    real, steps = TimeLimit.step, itertools.count(1)

    def step_and_signal(self, actions):
        if next(steps) == step:
            signal.raise_signal(signal.SIGTERM)
        return real(self, actions)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(TimeLimit, "step", step_and_signal)
        command(*arguments)


def start(*arguments, module="sb3_control", cwd=ROOT, **options):
    arguments = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.Popen(
        arguments, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def shell(*arguments, **options):
    """Run a command in a subprocess, and return its exit status and output."""
    process = start(*arguments, **options)
    output = process.communicate(timeout=300)[0]
    return process.returncode, output


def printed(output, label):
    """Return the rest of the line after the last ``label`` in the output."""
    assert label in output
    return output.rpartition(label)[2].splitlines()[0]


def run_without_wandb_service(arguments, **options):
    """Run a W&B command without this process's W&B service, which it would otherwise use."""
    variables = {name: value for name, value in os.environ.items() if name != "WANDB_SERVICE"}
    subprocess.run(arguments, env=variables, stdin=subprocess.DEVNULL, check=True, timeout=200, **options)


def paste(line):
    """Run a command line in bash."""
    run_without_wandb_service(line, shell=True, executable=shutil.which("bash"))


def words(line):
    """Split a printed command into arguments as bash does."""
    listing = subprocess.run(["bash", "-c", f"printf '%s\\0' {line}"], capture_output=True, check=True)
    return os.fsdecode(listing.stdout).split("\0")[:-1]


def follow(output, label, *more):
    """Run the command that was printed after ``label``, in this process."""
    _, _, module, *arguments = words(printed(output, label))
    command(*arguments, *more, module="sb3_control.__main__" if module == "sb3_control" else module)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def episodes_done(directory):
    summary = Path(directory, "summary.json")
    return json.loads(summary.read_text())["episodes"] if summary.exists() else 0


def timeless(run):
    """Return the rows of scores.csv without their wall time."""
    return [row[:-1] for row in Run(run.path).scores()]


def contents(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def same_weights(first, second):
    weights = [Run(run.path).policy("last")["weights"] for run in (first, second)]
    return all(weights[0][name].equal(weights[1][name]) for name in weights[0])


def in_player(folder, algo, protocol="ticks", **quirks):
    """Return overrides for a tiny run in a mock player with ``env=unity``."""
    env = ["env=unity", f"env.executable={make_player(folder, protocol, **quirks)}"]
    return [*(override for override in tiny(algo) if not override.startswith("env.")), *env]
