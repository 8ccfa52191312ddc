"""Records what a release promises: its public names, and small runs with their exports.

Run it in a checkout of that release, with this file copied in: ``python pin.py FOLDER``.
"""

import ast
import importlib
import inspect
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

SMALL = ["env.num_agents=2", "env.max_episode_steps=12", "algo.policy_kwargs.net_arch=[6,6]"]
SMALL += ["net.critic_arch=null", "wandb.mode=disabled", "threads=1", "checkpoint.keep=1", "episodes=3"]
OFF_POLICY = ["algo.learning_starts=16", "algo.batch_size=8", "algo.buffer_size=200", "env.goal_size=19"]
PENDULUM = ["env=pendulum", "env.solve_score=null"]
RUNS = {
    "ddpg_batch_norm": ["algo=ddpg", *OFF_POLICY, "net.norm=batch", "net.action_layer=2", "noise.kind=ou"],
    "sac_prioritized": ["algo=sac", *OFF_POLICY, "replay.prioritized=true", "algo.n_steps=2"],
    "tqc_raw": ["algo=tqc", *OFF_POLICY, "features=raw", "algo.policy_kwargs.n_quantiles=4"],
    "ppo_crawler": ["algo=ppo", "env=crawler", "algo.n_steps=6", "algo.batch_size=6"],
    "a2c_pendulum": ["algo=a2c", *PENDULUM, "algo.use_sde=true"],
}


def arguments(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # an exception's
        return None
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    return [
        stars.get(p.kind, "") + p.name + "=" * (p.default is not p.empty) + "!" * (p.kind == p.KEYWORD_ONLY)
        for p in parameters
    ]


def defined_in(body):
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in getattr(node, "targets", None) or [node.target]:
                yield from ((name.id, node) for name in ast.walk(target) if isinstance(name, ast.Name))


def names():
    """``module:name`` and its arguments: ``=`` marks a default, and ``!`` one that must be named."""
    found = {}
    for file in sorted(
        path for top in ("sb3_control", "wrappers", "conf") for path in Path(top).rglob("*.py")
    ):
        dotted = ".".join(file.with_suffix("").parts).removesuffix(".__init__")
        module = importlib.import_module(
            dotted if file.parts[0] == "sb3_control" else f"sb3_control.{dotted}"
        )
        members = dict.fromkeys(getattr(module, "__all__", ())) | dict(
            defined_in(ast.parse(file.read_text()).body)
        )
        for name, node in members.items():
            if name.startswith("_"):
                continue
            value, key = getattr(module, name), f"{module.__name__}:{name}"
            found[key] = arguments(value) if isinstance(node, ast.FunctionDef | ast.ClassDef) else None
            for method, inner in defined_in(node.body) if isinstance(node, ast.ClassDef) else ():
                if isinstance(inner, ast.FunctionDef) and not method.startswith("_"):
                    member = getattr(value, method)
                    found[f"{key}.{method}"] = arguments(member) if callable(member) else None
    return found


def pin_run(name, folder):
    def command(module, *arguments):
        environment = os.environ | {"PYTHONPATH": str(Path.cwd())}
        subprocess.run([sys.executable, "-m", module, *arguments], cwd=folder, env=environment, check=True)

    from sb3_control.agents.build import algorithm_class
    from sb3_control.config import parse
    from sb3_control.runs import Run

    command("sb3_control", *RUNS[name], *SMALL, f"hydra.run.dir={name}")
    command("sb3_control.export", f"run_dir={name}", f"out={name}.zip")
    shutil.copytree(folder / name, folder / "longer")
    command("sb3_control", "resume=longer", "episodes=5")
    model = algorithm_class(parse(Run(folder / name).config())).load(folder / f"{name}.zip")
    obs = np.random.default_rng(0).normal(size=(8, *model.observation_space.shape)).astype(np.float32)
    scores = [row.score for row in Run(folder / "longer").scores()]
    np.savez(
        folder / f"{name}.npz", obs=obs, actions=model.predict(obs, deterministic=True)[0], scores=scores
    )
    shutil.rmtree(folder / "longer")
    for unwanted in (".lock", "curve.png"):
        (folder / name / unwanted).unlink()


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    folder.mkdir(parents=True)
    lines = [f"{json.dumps(name)}: {json.dumps(signature)}" for name, signature in names().items()]
    (folder / "names.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    for name in RUNS:
        pin_run(name, folder)
