"""Released names that the package no longer uses, built on those that it does."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .. import enjoy
from ..config.commands import Enjoy, PolicyFile
from ..config.schema import Config, Env
from ..config.tree import Tree, validate
from ..evaluation import onnx_file, policies, policy, watch
from ..evaluation.export import export_policy
from ..runs.directory import Run
from ..scoring import Episode
from ..train import starts
from ..wrappers import TASKS

REACHER, CRAWLER = "sb3_control/Reacher-v0", "sb3_control/Crawler-v0"
TASK_SIZES = {task.id: task.sizes for task in TASKS.values()}


class Policy(NamedTuple):
    act: policy.Act
    observation_size: int | None
    action_size: int | None

    def check_fit(self, observation_size: int, action_size: int) -> None:
        policy.Policy(*self).check_fit(observation_size, action_size)


def saved_policy(config: Config, saved: Tree, deterministic: bool = True) -> Policy:
    new = policies.saved_policy(config, saved)
    act = new.act if deterministic else new.sample or new.act
    return Policy(act, new.observation_size, new.action_size)


def onnx_policy(path: Path) -> Policy:
    new = onnx_file.onnx_policy(path)
    return Policy(new.act, new.observation_size, new.action_size)


def _current(old: Policy) -> policy.Policy:
    return policy.Policy(old.act, old.observation_size, old.action_size)


def evaluate(env: Env, policy: Policy, options: Enjoy) -> list[Episode]:
    return watch.watch(env, _current(policy), options, enjoy.print_episode)


def export(run: Run, out: Path, checkpoint: str = "best", trust: bool = False) -> float:
    return export_policy(
        run.path, out, validate(PolicyFile, {"checkpoint": checkpoint, "trust": trust})
    ).error


def start(values: Tree, directory: Path, overrides: Sequence[str]) -> None:
    starts.launch(starts.plan(values, overrides), directory)
