"""A scoreboard holds a run's episodes, and the scores that rest on them."""

from array import array
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from math import fsum, inf

import numpy as np

from ..wrappers import NOBODY, Array, Flags, State, Step
from .episode import Episode, reaches, solves
from .sampler import Figures, Life, LifeSampler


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
        self.easier: float = 0
        """So many of the first episodes were of a curriculum's earlier stages. They solve nothing."""
        self.solved_episode: int | None = None
        self.first_at_threshold: int | None = None
        self.success_rate: float | None = None
        """This is that of the episode reported last, if its task tells."""
        self.elo: float | None = None
        """In self-play, this is the rating of the latest policy."""
        self.lives = LifeSampler(num_agents)
        self.returns: list[float] = []
        """The single agents' returns in the latest episode."""
        self.recent: deque[float] = deque(maxlen=recent_lives or max(num_agents, 10))
        """These are the returns of the last lives that went into episodes."""
        self._recent_scores: deque[float] = deque(maxlen=self.recent.maxlen)
        """This is like ``recent``, but a life of an uneven episode stands for that episode's score."""
        self._info: dict[int, Figures] = {}
        """These are the mean figures of each episode's lives, until they are taken."""
        self._packed = array("d")
        """This is ``episodes`` as a checkpoint holds them, lest each checkpoint convert them all."""

    def follow(
        self, step: Step, env_steps: int, seconds: float, figures: Mapping[int, Figures] | None = None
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
        figures: Mapping[int, Figures] | None = None,
    ) -> bool:
        """Take one step, as ``LifeSampler.record`` does. Return whether it completed an episode."""
        lives = self.lives.record(reward, done, vacant, cut, figures or {})
        if lives:
            self.returns = [life.score for life in lives]
            self._add_episode(self.returns, env_steps, seconds)
            self._add_recent(lives)
            self._add_info(lives)
        return bool(lives)

    def _add_recent(self, lives: list[Life]) -> None:
        """The oldest episode counts in part. Among uneven lives, a part would favour some agents."""
        scores = [life.score for life in lives]
        ended_together = len({life.ended for life in lives}) == 1
        self.recent.extend(scores)
        self._recent_scores.extend(scores if ended_together else [_mean(scores)] * len(scores))

    def _add_info(self, lives: list[Life]) -> None:
        values = defaultdict(list)
        for life in lives:
            for name, value in life.figures.items():
                values[name].append(value)
        if values:
            self._info[len(self.episodes)] = {name: sum(each) / len(each) for name, each in values.items()}

    def take_info(self, episode: int) -> Figures:
        """Each figure's mean over those of the episode's lives that gave it."""
        return {name: mean for name, mean in self._info.pop(episode, {}).items() if np.isfinite(mean)}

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
        self._recent_scores.clear()
        self.lives.forget_waiting()

    def drop_lives(self) -> None:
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
