"""Sum each Unity agent's rewards as ML-Agents does, with its own apart from its group's."""

import math
from array import array
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from math import fsum, inf
from typing import NamedTuple

import numpy as np

from ..wrappers import GROUP_RETURN, NOBODY, Array, Flags, State, Step
from .episodes import AgentEpisode, Episode, EpisodeSampler, Metrics, reaches, solves

# MERGED: A scoreboard holds a run's episodes, and the scores that rest on them.


class Scoreboard:
    """Solved is the first episode at which a full window of scores averages at least ``threshold``."""

    def __init__(
        self,
        num_agents: int,
        threshold: float | None = None,
        window: int = 100,
        recent_lives: int | None = None,
    ) -> None:
        self.threshold = threshold
        self.window = window
        self.episodes: list[Episode] = []
        self.curriculum_episodes: float = 0
        """So many of the first episodes were of a curriculum's earlier stages. They solve nothing."""
        self.solved_episode: int | None = None
        self.first_at_threshold: int | None = None
        self.success_rate: float | None = None
        """This is that of the episode reported last, if its task tells."""
        self.elo: float | None = None
        """In self-play, this is the rating of the latest policy."""
        self.lives = EpisodeSampler(num_agents)
        self.returns: list[float] = []
        """The single agents' returns in the latest episode."""
        self.recent: deque[float] = deque(maxlen=recent_lives or max(num_agents, 10))
        """These are the returns of the last lives that went into episodes."""
        self._recent_scores: deque[float] = deque(maxlen=self.recent.maxlen)
        """This is like ``recent``, but a life of an uneven episode stands for that episode's score."""
        self._info: dict[int, Metrics] = {}
        """These are the mean figures of each episode's lives, until they are taken."""
        self._packed = array("d")
        """This is ``episodes`` as a checkpoint holds them, lest each checkpoint convert them all."""

    def follow(
        self, step: Step, env_steps: int, seconds: float, figures: Mapping[int, Metrics] | None = None
    ) -> bool:
        """Record a scene's step. Return whether it completed an episode."""
        vacant = None if step.vacant is NOBODY else step.each(step.vacant)
        cut = None if step.cut is NOBODY else step.each(step.cut)
        return self.record(step.score, step.done, env_steps, seconds, vacant, cut, figures)

    def record(
        self,
        reward: Array,
        done: Flags,
        env_steps: int,
        seconds: float,
        vacant: Flags | None = None,
        cut: Flags | None = None,
        figures: Mapping[int, Metrics] | None = None,
    ) -> bool:
        """Take one step, as ``EpisodeSampler.record`` does. Return whether it completed an episode."""
        lives = self.lives.record(reward, done, vacant, cut, figures or {})
        if lives:
            self.returns = [life.score for life in lives]
            self._add_episode(self.returns, env_steps, seconds)
            self._add_recent(lives)
            self._add_info(lives)
        return bool(lives)

    def _add_recent(self, lives: list[AgentEpisode]) -> None:
        """The oldest episode counts in part. Among uneven lives, a part would favour some agents."""
        scores = [life.score for life in lives]
        ended_together = len({life.ended for life in lives}) == 1
        self.recent.extend(scores)
        self._recent_scores.extend(scores if ended_together else [_mean(scores)] * len(scores))

    def _add_info(self, lives: list[AgentEpisode]) -> None:
        values = defaultdict(list)
        for life in lives:
            for name, value in life.figures.items():
                values[name].append(value)
        if values:
            self._info[len(self.episodes)] = {name: sum(each) / len(each) for name, each in values.items()}

    def take_info(self, episode: int) -> Metrics:
        """Each figure's mean over those of the episode's lives that gave it."""
        return {name: mean for name, mean in self._info.pop(episode, {}).items() if np.isfinite(mean)}

    def _add_episode(self, lives: list[float], env_steps: int, seconds: float) -> None:
        score, number = _mean(lives), len(self.episodes) + 1
        earlier = [row.score for row in self.episodes[max(number - self.window, 0) :]]
        row = Episode(number, score, min(lives), max(lives), _mean([*earlier, score]), env_steps, seconds)
        self.episodes.append(row)
        if self.first_at_threshold is None and self._reaches(row):
            self.first_at_threshold = number
        if self.solved_episode is None and solves(row, self.threshold, self.window, self.curriculum_episodes):
            self.solved_episode = number

    def _reaches(self, row: Episode) -> bool:
        return row.episode > self.curriculum_episodes and reaches(row.score, self.threshold)

    def on_env_change(self) -> None:
        """Forget the lives that no episode holds yet, and which were recent."""
        self.recent.clear()
        self._recent_scores.clear()
        self.lives.forget_waiting()

    def drop_unfinished(self) -> None:
        """Forget the lives under way, as when the scene was reset."""
        self.lives.restart()

    @property
    def recent_mean(self) -> float | None:
        """This says how agents do now. The best policy, the plateau and the curriculum go by it."""
        return _mean(self._recent_scores) if self._recent_scores else None

    @property
    def recent_error(self) -> float:
        """The standard error of ``recent_mean``."""
        return float(np.std(self.recent) / (len(self.recent) - 1) ** 0.5) if len(self.recent) > 1 else 0.0

    @property
    def is_settled(self) -> bool:
        """This says whether ``recent_mean`` rests on as many lives as it should."""
        return len(self.recent) == self.recent.maxlen

    def figures(self, count: int) -> dict[str, float | None]:
        """Return the solve figures of the first ``count`` episodes."""
        count = min(count, len(self.episodes))
        solved, first = self.solved_episode, self.first_at_threshold
        return {
            "episodes": count,
            "solved_episode": solved if solved and solved <= count else None,
            "first_episode_at_threshold": first if first and first <= count else None,
            "window_mean": self.episodes[count - 1].window_mean if count else None,
        }

    def forecast(self) -> int | None:
        """Return the episode that solves the task if scores stay as they lately were."""
        level = self.recent_mean
        if (
            self.solved_episode
            or level is None
            or not reaches(level, self.threshold)
            or self.curriculum_episodes == inf
        ):
            return self.solved_episode
        scores = [
            row.score for row in self.episodes[-self.window :] if row.episode > self.curriculum_episodes
        ]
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
            "recent": list(self.recent),
            "recent_scores": list(self._recent_scores),
            "info": self._info,
            "lives": self.lives.get_state(),
        }

    def set_state(self, state: State) -> None:
        rows = map(Episode._make, np.array(state["episodes"]).tolist())
        self.episodes = [row._replace(episode=int(row.episode), env_steps=int(row.env_steps)) for row in rows]
        self._packed = array("d")
        self.solved_episode = state["solved_episode"]
        self.first_at_threshold = next((row.episode for row in self.episodes if self._reaches(row)), None)
        self.recent = deque(state["recent"], self.recent.maxlen)
        self._recent_scores = deque(state["recent_scores"], self.recent.maxlen)
        self._info = dict(state["info"])
        self.lives.set_state(state["lives"])


def _mean(values: Sequence[float]) -> float:
    return fsum(values) / len(values)


# MERGED: This module gathers the numbers in a task's ``info`` for each life.

SUCCESS_RATE = "score/success_rate"
_SUCCESS_NAMES = ("is_success", "success")
_NUMBERS = (float, int, np.floating, np.integer, np.bool_)
MOST_NAMES = 200
"""A life keeps so many names. More are dropped, lest a task that invents names fill the memory."""

Tally = dict[str, list[float]]
"""For each name, this holds a sum, how many values went into it, and the latest of them."""


class InfoLedger:
    """``info/NAME`` is a life's last value. ``info_mean/NAME`` and ``info_sum/NAME`` go over its steps."""

    def __init__(self, num_agents: int) -> None:
        self._lives: list[Tally] = [{} for _ in range(num_agents)]

    def record(self, infos: Sequence[Mapping[str, object]], done: Array) -> dict[int, dict[str, float]]:
        """Take one step. Return the figures of each life that it ends, by agent."""
        for life, info in zip(self._lives, infos, strict=False):
            _add(life, info)
        ended = np.flatnonzero(done).tolist() if infos else []
        figures = {agent: dict(_figures(self._lives[agent])) for agent in ended}
        for agent in ended:
            self._lives[agent] = {}
        return figures

    def get_state(self) -> State:
        return {"lives": self._lives}

    def set_state(self, state: State) -> None:
        self._lives = state["lives"]


def _add(life: Tally, info: Mapping[str, object], prefix: str = "") -> None:
    for key, value in info.items():
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.item()
        if isinstance(value, _NUMBERS):
            name, number = f"{prefix}{key}", float(value)
            if math.isfinite(number) and (name in life or len(life) < MOST_NAMES):
                total, count, _ = life.get(name, (0.0, 0, 0.0))
                life[name] = [total + number, count + 1, number]
        elif isinstance(value, Mapping) and prefix.count(".") < 3:
            _add(life, value, f"{prefix}{key}.")


def _figures(life: Tally) -> Iterator[tuple[str, float]]:
    for name, (total, count, last) in life.items():
        yield f"info/{name}", last
        yield f"info_mean/{name}", total / count
        yield f"info_sum/{name}", total
    successes = [life[name][-1] for name in _SUCCESS_NAMES if name in life]
    if successes:
        yield SUCCESS_RATE, float(bool(successes[0]))


# MERGED: Sum each Unity agent's rewards as ML-Agents does, with its own apart from its group's.


class Total(NamedTuple):
    own: float
    group: float | None
    steps: int


class Totals:
    """The totals of the episodes under way.

    :param with_group: whether a step's reward includes the group's
    """

    def __init__(self, with_group: bool) -> None:
        self._with_group = with_group
        self._sums = np.zeros((2, 1))

    def record(self, step: Step) -> list[Total]:
        """Return those of the valid episodes that this step ends."""
        self._sums = self._sums + np.stack([step.score, ~step.each(step.idle)])
        totals = []
        for agent in np.flatnonzero(step.done).tolist():
            total, steps = self._sums[:, agent].tolist()
            group = step.infos[agent].get(GROUP_RETURN) if step.infos else None
            if np.isfinite(total):
                totals.append(Total(total - self._with_group * (group or 0), group, int(steps)))
            self._sums[:, agent] = 0
        return totals
