"""A record stands for one run in a comparison."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path

from ..config.roles import Role
from ..config.schema import DEFAULT_EPISODES, option_keys
from ..config.tree import Tree, within
from ..runs.findings import Finding
from ..runs.table_file import LARGEST
from ..scoring import Episode, final_score


@dataclass
class Record:
    """This is what could be read of one run."""

    name: str
    status: str = "unreadable"
    note: str = ""
    config: Tree = field(default_factory=dict)
    """This goes by dotted key, and has no secrets or paths of the user's."""
    task: str = ""
    """This is equal for runs whose scores measure the same thing."""
    easier: int = 0
    """So many of its first episodes were of a curriculum's easier stages."""
    non_finite: str = ""
    """This is a sentence on the lives that had a non-finite value, if any had."""
    left_out: str = ""
    """This says why it does not go into its group's figures."""
    labels: tuple[str, str, str, str] = ("?", "?", "?", "?")
    """These are its task, algorithm, backend and features."""
    scores: list[Episode] = field(default_factory=list)
    steps_taken: float = 0
    """This includes the steps after its last episode."""
    network: str = ""
    first: Episode | None = None
    solved: Episode | None = None
    faults: list[str] = field(default_factory=list)
    path: Path | None = None
    evaluations: list[dict[str, float]] = field(default_factory=list)
    info: list[dict[str, float]] = field(default_factory=list)
    measure: str = "score"
    """This is what ``scores`` hold."""
    findings: list[Finding] | None = None
    """This is None if the run was not diagnosed."""
    source: str = ""
    """This is the run that ``init_from`` named, in full. It is never shown."""

    @property
    def remark(self) -> str:
        """This is the user's own ``note=``."""
        return str(self.config.get("note") or "")

    @property
    def threshold(self) -> float | None:
        value = self.config.get("env.solve_score")
        return value if isinstance(value, int | float) and abs(value) < LARGEST else None

    @property
    def final_score(self) -> float | None:
        return final_score(self.scores[self.easier :])

    def score_at(self, env_steps: float) -> float | None:
        """Return the final score that it would have had with a budget of so many steps."""
        return final_score([row for row in self.scores[self.easier :] if row.env_steps <= env_steps])

    @property
    def env_steps(self) -> int:
        return self.scores[-1].env_steps if self.scores else 0

    @property
    def budget(self) -> tuple[float, float]:
        """This is its budget in episodes and in env steps."""
        episodes, steps = self.config.get("episodes"), self.config.get("max_env_steps")
        episodes = episodes or (None if steps else DEFAULT_EPISODES)
        return _limit(episodes), _limit(steps)

    @property
    def has_reached_its_end(self) -> bool:
        """It has spent its budget, or has stopped because it solved its task."""
        episodes, steps = self.budget
        is_solved = self.solved is not None and self.config.get("stop_on_solve") is not False
        return is_solved or len(self.scores) >= episodes or max(self.env_steps, self.steps_taken) >= steps

    @property
    def settings(self) -> dict[str, str]:
        ignored = option_keys(Role.INCIDENTAL)
        if self.config.get("env.id"):
            ignored += ("env.executable",)
        return {key: show(value) for key, value in self.config.items() if not within(key, ignored)}


def _limit(value: object) -> float:
    return value if isinstance(value, int | float) else math.inf


def show(value: object) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:  # 10 and 10.0 are one setting.
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)
