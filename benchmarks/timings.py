"""CPU time of every command and API function, on a small input and a ten times larger one, on Linux.

``python -m benchmarks.timings [TABLE ...]``. A ratio well above 10 shows work that scales badly.
"""

import argparse
import contextlib
import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
from stable_baselines3 import PPO

import sb3_control
from tests.players import make_player

from .common import table

ENV = ["algo=ppo", "env=Acrobot-v1", "env.num_agents=8", "env.max_episode_steps=50", "threads=1"]
QUIET = ["console=quiet", "wandb.mode=disabled"]
PLAIN_SB3 = "from stable_baselines3 import PPO; PPO('MlpPolicy', 'CartPole-v1').learn(20_000).save('model')"


def measure_process(*arguments):
    """Return the CPU seconds of a fresh Python process."""
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed.")
    return usage.ru_utime + usage.ru_stime


def measure_call(function, size):
    began = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        function(size)
    return time.process_time() - began


def make_inputs(size):
    """Write a run whose episodes and weights grow with ``size``, copies of it, and a trainer file."""
    arch = f"algo.policy_kwargs.net_arch=[{64 * size},64]"
    sb3_control.fit(*ENV, *QUIET, arch, f"episodes={20 * size}", run_dir=f"run-{size}")
    for seed in range(5 * size):
        config = Path(shutil.copytree("run-1", f"runs-{size}/{seed}"), "config.yaml")
        text = config.read_text().replace("seed: 0\n", f"seed: {seed}\n", 1)
        config.write_text(text.replace("gamma: 0.99\n", f"gamma: 0.9{seed % 5}\n", 1))
    Path(f"trainer-{size}.yaml").write_text(f"default_settings: {{max_steps: {2000 * size}}}")


def print_table(cases, measure):
    def row(name):
        small, large = (measure(cases[name], size) for size in (1, 10))
        return name, f"{small:.3g}", f"{large:.3g}", f"{large / small:.1f}"

    table(["CPU seconds", "Small", "Ten times", "Ratio"], map(row, cases))


def commands():
    player, search = make_player(Path.cwd(), "mlagents"), [*ENV, "episodes=2", "seeds=[1]", "fresh_seeds=1"]
    cases = {
        "train, 20 episodes": lambda n: ["", *ENV, f"episodes={20 * n}"],
        "resume after 20": lambda n: ["", f"resume=run-{n}", f"episodes={20 * n + 1}"],
        "learn, 2,000 steps": lambda n: [".learn", f"trainer-{n}.yaml", f"--env={player}", f"--run-id={n}"],
        "enjoy, 5 episodes": lambda n: [".enjoy", "run_dir=run-1", f"episodes={5 * n}", "render=false"],
        "compare, 5 runs": lambda n: [".compare", f"runs=runs-{n}"],
        "diagnose, 20 episodes": lambda n: [".diagnose", f"run_dir=run-{n}"],
        "export, 64 units": lambda n: [".export", f"run_dir=run-{n}", f"out={n}.onnx"],
        "tune, 2 trials": lambda n: [".tune", *search, f"trials={2 * n}", f"study=study-{n}"],
        "dashboard": lambda n: [".dashboard"],
    }
    print_table(cases, lambda case, n: measure_process("-m", f"sb3_control{case(n)[0]}", *case(n)[1:]))


def functions():
    policy, api = sb3_control.load_policy("run-1"), sb3_control
    search = {"seeds": [1], "fresh_seeds": 1}
    cases = {
        "configure, 5 overrides": lambda n: api.configure(*ENV * n),
        "fit, 20 episodes": lambda n: api.fit(*ENV, *QUIET, f"episodes={20 * n}"),
        "open_run and scores": lambda n: api.open_run(f"run-{n}").scores(),
        "diagnose_run": lambda n: api.diagnose_run(f"run-{n}"),
        "load_policy": lambda n: api.load_policy(f"run-{n}"),
        "evaluate, 5 episodes": lambda n: api.evaluate(policy, episodes=5 * n),
        "export_policy": lambda n: api.export_policy(f"run-{n}", f"api-{n}.onnx"),
        "compare_runs, 5 runs": lambda n: api.compare_runs(f"runs-{n}"),
        "tune_settings, 2 trials": lambda n: api.tune_settings(
            *ENV, "episodes=2", trials=2 * n, study=tempfile.mkdtemp(dir="."), **search
        ),
        "make_env, 8 envs": lambda n: api.make_env("env=Acrobot-v1", f"env.num_agents={8 * n}").close(),
    }
    for function in cases.values():  # The commands' table has the time of the imports.
        measure_call(function, 1)
    print_table(cases, measure_call)


def predict():
    policy = sb3_control.load_policy("run-1")
    model = PPO("MlpPolicy", "Acrobot-v1", device="cpu")
    calls = {
        "policy(observation)": policy,
        "Policy.predict": lambda obs: policy.predict(obs, deterministic=True),
        "SB3's predict": lambda obs: model.predict(obs, deterministic=True),
    }

    def microseconds(call, shape):
        obs = np.zeros(shape, np.float32)
        return f"{1000 * min(timeit.repeat(lambda: call(obs), number=1000, repeat=3)):.0f}"

    rows = [(name, microseconds(call, 6), microseconds(call, (10, 6))) for name, call in calls.items()]
    table(["Microseconds", "One observation", "Ten"], rows)


def against_sb3():
    ours = ["-m", "sb3_control", "algo=ppo", "env=CartPole-v1", "max_env_steps=20000", "threads=1"]
    contenders = {
        "Plain SB3": ["-c", PLAIN_SB3],
        "Ours": ours,
        "Ours, with SB3's settings": [*ours, "experiment=none"],
    }
    medians = [np.median([measure_process(*each) for _ in range(3)]) for each in contenders.values()]
    table(
        ["PPO on CartPole, 20,000 steps", "CPU seconds"], zip(contenders, np.round(medians, 1), strict=True)
    )


if __name__ == "__main__":
    tables = {each.__name__: each for each in (commands, functions, predict, against_sb3)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    names = parser.parse_args().tables
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        make_inputs(1)
        make_inputs(10)
        for name in names:
            tables[name]()
