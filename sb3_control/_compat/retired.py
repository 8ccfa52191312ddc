"""Released names that the package no longer uses, built on those that it does."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import enjoy
from ..config.commands import Enjoy, PolicyFile
from ..config.schema import Config, Env
from ..config.tree import Tree, validate
from ..evaluation import onnx_file, policies, policy, watch
from ..evaluation.export import export_policy
from ..runs.directory import Run
from ..scoring import Episode
from ..train import starts
from ..wrappers import TASKS, Array, SceneError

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


class Slots:
    """Gives each agent a fixed row, whatever the order of a report. A new id takes a vanished one's row."""

    def __init__(self, ids: Sequence[int]) -> None:
        self.row_of = {agent: row for row, agent in enumerate(ids)}
        self._ids = list(ids)
        self.rows: NDArray[np.intp] = np.arange(len(ids))
        """The row of each agent in the latest report."""

    def update(self, ids: list[int]) -> None:
        if ids == self._ids:
            return
        if len(ids) != len(self.row_of) or len(set(ids)) != len(ids):
            raise SceneError(
                f"{len(set(ids))} of the scene's {len(self.row_of)} agents asked for a decision. "
                "A vectorized env needs a fixed number of agents that decide together."
            )
        present = set(ids)
        free = iter(sorted(row for agent, row in self.row_of.items() if agent not in present))
        self.row_of = {agent: self.row_of[agent] if agent in self.row_of else next(free) for agent in ids}
        self._ids, self.rows = ids, np.array(list(self.row_of.values()))

    def arrange(self, reported: Array) -> Array:
        """From the report's order to ours."""
        arranged = np.empty_like(reported)
        arranged[self.rows] = reported
        return arranged
