"""Lives, episodes and the solve rule."""

from array import array
from collections import deque
from collections.abc import Sequence
from math import fsum, inf
from typing import NamedTuple

import numpy as np

from .wrappers import Array, Flags, Scene, State, Step

LONG_LIFE, ENDLESS_LIFE = 10_000, 100_000
"""Steps without an episode, in a task of no known limit: for a warning, and for an evaluation to give up."""


class Episode(NamedTuple):
    """Episode k is every agent's k-th life. This is a row of ``scores.csv``."""

    episode: int
    score: float
    min: float
    max: float
    window_mean: float
    env_steps: int
    wall_seconds: float

    def metrics(self) -> dict[str, float]:
        """Under the names that trackers show."""
        return {
            "env_steps": self.env_steps,
            "episode": self.episode,
            "score/mean": self.score,
            "score/min": self.min,
            "score/max": self.max,
            "score/window_mean": self.window_mean,
            "time/wall_seconds": self.wall_seconds,
        }


def no_end_yet(steps: int) -> str:
    return (
        f"No episode has ended in {steps:,} steps. If the task never ends one, set env.max_episode_steps=N."
    )


def reaches(score: float, threshold: float | None) -> bool:
    # A return is a sum of a thousand floats, so one that is exactly at the threshold may round below it.
    return threshold is not None and score >= threshold - 1e-9


def solves(row: Episode, threshold: float | None, window: int, easier: float = 0) -> bool:
    return row.episode >= easier + window and reaches(row.window_mean, threshold)


class Scoreboard:
    """Solved is the first episode at which a full window of scores averages at least ``threshold``."""

    def __init__(
        self,
        num_agents: int,
        threshold: float | None = None,
        window: int = 100,
        recent_lives: int | None = None,
    ) -> None:
        self.threshold, self.window = threshold, window
        self.episodes: list[Episode] = []
        self.easier: float = 0
        """How many of the first episodes were of a curriculum's earlier stages. They solve nothing."""
        self.solved_episode: int | None = None
        self.first_at_threshold: int | None = None
        self.success_rate: float | None = None
        """Of the episode reported last, if its task tells."""
        self.returns = np.zeros(num_agents)
        """Of the lives under way."""
        self.recent: deque[float] = deque(maxlen=recent_lives or max(num_agents, 10))
        """The returns of the lives that ended last, whichever episode they belong to."""
        self._waiting: list[deque[float]] = [deque() for _ in range(num_agents)]
        self._packed = array("d")
        """``episodes`` as a checkpoint holds them, lest each checkpoint convert them all."""

    def follow(self, scene: Scene, step: Step, env_steps: int, seconds: float) -> bool:
        """``record`` a scene's latest step, but for the lives that it made void."""
        reward, done, turns = step.reward, step.done, scene.turns()
        if (lost := scene.lost(step)) is not None:
            self.returns[lost] = 0
            reward, done = np.where(lost, 0.0, reward), done & ~lost
        return self.record(reward, done, env_steps, seconds, None if turns is None else turns.vacant)

    def record(
        self, reward: Array, done: Flags, env_steps: int, seconds: float, vacant: Flags | None = None
    ) -> bool:
        """Take one step's raw rewards. Return whether a life ended. No episode waits for a vacant row."""
        self.returns += reward
        if not np.count_nonzero(done):
            return False
        for agent in np.flatnonzero(done):
            self._waiting[agent].append(float(self.returns[agent]))
            self.recent.append(float(self.returns[agent]))
        self.returns[done] = 0
        present = range(len(done)) if vacant is None else np.flatnonzero(~vacant).tolist()
        while any(self._waiting) and all(self._waiting[agent] for agent in present):
            self._add_episode([lives.popleft() for lives in self._waiting if lives], env_steps, seconds)
        return True

    def _add_episode(self, lives: list[float], env_steps: int, seconds: float) -> None:
        score, number = _mean(lives), len(self.episodes) + 1
        earlier = [row.score for row in self.episodes[max(number - self.window, 0) :]]
        row = Episode(number, score, min(lives), max(lives), _mean([*earlier, score]), env_steps, seconds)
        self.episodes.append(row)
        if self.first_at_threshold is None and self._reaches(row):
            self.first_at_threshold = number
        if self.solved_episode is None and solves(row, self.threshold, self.window, self.easier):
            self.solved_episode = number

    def _reaches(self, row: Episode) -> bool:
        return row.episode > self.easier and reaches(row.score, self.threshold)

    def change_task(self) -> None:
        """Forget the lives that no episode holds yet, and which were recent."""
        self.recent.clear()
        for lives in self._waiting:
            lives.clear()

    def episode_of(self, agent: int) -> int:
        """The one that this agent's present life belongs to."""
        return len(self.episodes) + len(self._waiting[agent]) + 1

    def drop_lives(self) -> None:
        """Forget the lives under way, which were cut."""
        self.returns[:] = 0

    @property
    def recent_mean(self) -> float | None:
        return _mean(self.recent) if self.recent else None

    def figures(self, count: int) -> dict[str, float | None]:
        """The solve figures of the first ``count`` episodes."""
        count = min(count, len(self.episodes))
        solved, first = self.solved_episode, self.first_at_threshold
        return {
            "episodes": count,
            "solved_episode": solved if solved and solved <= count else None,
            "first_episode_at_threshold": first if first and first <= count else None,
            "window_mean": self.episodes[count - 1].window_mean if count else None,
        }

    def forecast(self) -> int | None:
        """The episode that solves the task if scores stay as they lately were."""
        level = self.recent_mean
        if self.solved_episode or level is None or not reaches(level, self.threshold) or self.easier == inf:
            return self.solved_episode
        scores = [row.score for row in self.episodes[-self.window :] if row.episode > self.easier]
        for more in range(max(self.window - len(scores), 1), self.window):
            if reaches((sum(scores[more - self.window :]) + more * level) / self.window, self.threshold):
                return len(self.episodes) + more
        return len(self.episodes) + self.window

    def get_state(self) -> State:
        columns = len(Episode._fields)
        for row in self.episodes[len(self._packed) // columns :]:
            self._packed.extend(row)
        return {
            "episodes": np.array(self._packed).reshape(-1, columns),
            "solved_episode": self.solved_episode,
            "returns": self.returns.tolist(),
            "recent": list(self.recent),
            "waiting": [list(lives) for lives in self._waiting],
        }

    def set_state(self, state: State) -> None:
        rows = map(Episode._make, np.array(state["episodes"]).tolist())
        self.episodes = [row._replace(episode=int(row.episode), env_steps=int(row.env_steps)) for row in rows]
        self._packed = array("d")
        self.solved_episode = state["solved_episode"]
        self.first_at_threshold = next((row.episode for row in self.episodes if self._reaches(row)), None)
        self.returns = np.array(state["returns"])
        self.recent = deque(state["recent"], self.recent.maxlen)
        self._waiting = [deque(lives) for lives in state["waiting"]]


def _mean(values: Sequence[float]) -> float:
    return fsum(values) / len(values)
