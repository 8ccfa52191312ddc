"""Bookkeeping of a run's episodes: scores, ``info`` statistics, and returns as ML-Agents reports them."""

import math
from array import array
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ..wrappers import GROUP_RETURN, NO_AGENTS, Array, Flags, State, Stateful, Step, resize_rows
from .episodes import AgentEpisode, Episode, EpisodeSampler, Metrics, reaches, solves

SUCCESS_RATE = "score/success_rate"
_SUCCESS_NAMES = ("is_success", "success")
_NUMBERS = (float, int, np.floating, np.integer, np.bool_)
MAX_NAMES = 200
"""Maximum number of ``info`` names per agent episode, so that ever new names cannot exhaust memory."""

Tally = dict[str, list[float]]
"""Sum, count and last value for each name."""


class GroupResults:
    """Extension of the episode of an agent that dies before its group, so that it shares the group's result.

    Otherwise a team would score less for a sacrifice that wins the game. If the agent's slot is needed again
    before the group has ended, its episode ends as it is.
    """

    def __init__(self) -> None:
        self._groups: Array = np.zeros(0, int)
        """Group of each slot before the step."""
        self._waiting: dict[int, tuple[int, float]] = {}
        """Group, and its return so far, of each slot whose agent has died."""

    def apply(self, step: Step) -> Step:
        """Return the step as it is scored."""
        groups, self._groups = resize_rows(self._groups, len(step.obs)), np.asarray(step.groups)
        if not (self._waiting or step.outlived.any()):
            return step
        done, vacant, reward = step.done, step.each(step.vacant).copy(), step.raw_reward.copy()
        results = {}
        for agent in np.flatnonzero(done).tolist() if step.infos else ():
            group_return = step.infos[agent].get(GROUP_RETURN, 0.0)
            if step.each(step.outlived)[agent]:
                self._waiting[agent] = groups[agent], group_return
            else:
                results[groups[agent]] = group_return
        for agent, (group, so_far) in list(self._waiting.items()):
            reward[agent] += results.get(group, so_far) - so_far
            if group in results or not vacant[agent] or step.each(step.cut)[agent]:
                done[agent] = True
                del self._waiting[agent]
            else:
                done[agent] = vacant[agent] = False
        return step._replace(task_reward=reward, terminated=done, truncated=done, vacant=vacant)


class Scoreboard(Stateful):
    """A run's scored episodes, and the statistics derived from them.

    The env is solved at the first episode that ends a full ``window`` averaging at least ``threshold``.

    :param num_recent: number of returns in ``recent``; by default one per agent, and at least 10
    """

    state_fields = ("solved_episode", "recent", "_recent_scores", "_info", "sampler")

    def __init__(
        self,
        num_agents: int,
        threshold: float | None = None,
        window: int = 100,
        num_recent: int | None = None,
    ) -> None:
        self.threshold = threshold
        self.window = window
        self.episodes: list[Episode] = []
        self.curriculum_episodes: float = 0
        """Number of initial episodes in earlier curriculum stages, which cannot solve the env."""
        self.solved_episode: int | None = None
        self.first_at_threshold: int | None = None
        self.success_rate: float | None = None
        """Success rate of the last reported episode, if the env provides one."""
        self.elo: float | None = None
        """Rating of the latest policy in self-play."""
        self.sampler = EpisodeSampler(num_agents)
        self._groups = GroupResults()
        self._num_recent = num_recent
        self.returns: list[float] = []
        """Return of each agent in the latest episode."""
        self.recent: deque[float] = deque(maxlen=num_recent or max(num_agents, 10))
        """Returns of the latest scored agent episodes."""
        self._recent_scores: deque[float] = deque(maxlen=self.recent.maxlen)
        """Like ``recent``, but with the episode's score in place of returns that did not end together."""
        self._info: dict[int, Metrics] = {}
        """Mean ``info`` metrics by episode number, kept until they are popped."""
        self._packed = array("d")
        """Flat copy of ``episodes``, so that a checkpoint only has to convert the new ones."""

    def follow(
        self, step: Step, env_steps: int, seconds: float, metrics: Mapping[int, Metrics] | None = None
    ) -> bool:
        """Record a ``Step``, and return whether it completed an episode."""
        if step.groups is not None:
            step = self._groups.apply(step)
        empty = None if step.vacant is NO_AGENTS else step.each(step.vacant)
        interrupted = None if step.cut is NO_AGENTS else step.each(step.cut)
        return self.record(step.score, step.done, env_steps, seconds, empty, interrupted, metrics)

    def record(
        self,
        reward: Array,
        done: Flags,
        env_steps: int,
        seconds: float,
        empty: Flags | None = None,
        interrupted: Flags | None = None,
        metrics: Mapping[int, Metrics] | None = None,
    ) -> bool:
        """Record a step as ``EpisodeSampler.record`` does, and return whether it completed an episode."""
        finished = self.sampler.record(reward, done, empty, interrupted, metrics or {})
        if finished:
            self.returns = [result.score for result in finished]
            self._add_episode(self.returns, env_steps, seconds)
            self._add_recent(finished)
            self._add_info(finished)
        return bool(finished)

    def _add_recent(self, finished: list[AgentEpisode]) -> None:
        """Add an episode's returns to the recent ones.

        The oldest episode is evicted a part at a time. If its agents did not finish together, the rest would
        favor some of them, so each is entered with the episode's mean.
        """
        if len(finished) > (self.recent.maxlen or 0) and not self._num_recent:  # The scene has grown.
            self.recent, self._recent_scores = deque(maxlen=len(finished)), deque(maxlen=len(finished))
        scores = [result.score for result in finished]
        ended_together = len({result.ended for result in finished}) == 1
        self.recent.extend(scores)
        self._recent_scores.extend(scores if ended_together else [fmean(scores)] * len(scores))

    def _add_info(self, finished: list[AgentEpisode]) -> None:
        values = defaultdict(list)
        for result in finished:
            for name, value in result.metrics.items():
                values[name].append(value)
        if values:
            self._info[len(self.episodes)] = {name: sum(each) / len(each) for name, each in values.items()}

    def pop_info(self, episode: int) -> Metrics:
        """Pop an episode's ``info`` metrics, each averaged over the agents that reported it."""
        return {name: mean for name, mean in self._info.pop(episode, {}).items() if np.isfinite(mean)}

    def _add_episode(self, returns: list[float], env_steps: int, seconds: float) -> None:
        score, number = fmean(returns), len(self.episodes) + 1
        earlier = [row.score for row in self.episodes[max(number - self.window, 0) :]]
        row = Episode(number, score, min(returns), max(returns), fmean([*earlier, score]), env_steps, seconds)
        self.episodes.append(row)
        if self.first_at_threshold is None and self._reaches(row):
            self.first_at_threshold = number
        if self.solved_episode is None and solves(row, self.threshold, self.window, self.curriculum_episodes):
            self.solved_episode = number

    def _reaches(self, row: Episode) -> bool:
        return row.episode > self.curriculum_episodes and reaches(row.score, self.threshold)

    def on_env_change(self) -> None:
        """Discard the recent returns, and the finished agent episodes that are not scored yet."""
        self.recent.clear()
        self._recent_scores.clear()
        self.sampler.drop_pending()

    def drop_unfinished(self) -> None:
        """Discard the agent episodes in progress, as after a reset of the env."""
        self.sampler.restart()
        self._groups = GroupResults()

    @property
    def recent_mean(self) -> float | None:
        """Current performance, which the best policy, the plateau and the curriculum are based on."""
        return fmean(self._recent_scores) if self._recent_scores else None

    @property
    def recent_error(self) -> float:
        """Standard error of ``recent_mean``."""
        return float(np.std(self.recent) / (len(self.recent) - 1) ** 0.5) if len(self.recent) > 1 else 0.0

    @property
    def is_recent_full(self) -> bool:
        """Whether ``recent_mean`` averages its full number of returns."""
        return len(self.recent) == self.recent.maxlen

    def solve_metrics(self, count: int) -> dict[str, float | None]:
        """Return the solve metrics of the first ``count`` episodes."""
        count = min(count, len(self.episodes))
        solved, first = self.solved_episode, self.first_at_threshold
        return {
            "episodes": count,
            "solved_episode": solved if solved and solved <= count else None,
            "first_episode_at_threshold": first if first and first <= count else None,
            "window_mean": self.episodes[count - 1].window_mean if count else None,
        }

    def forecast(self) -> int | None:
        """Return the episode that solves the env if scores stay at ``recent_mean``, or None."""
        if self.solved_episode or self.curriculum_episodes == math.inf:
            return self.solved_episode
        mean = self.recent_mean
        if mean is None or not reaches(mean, self.threshold):
            return None
        scores = [
            row.score for row in self.episodes[-self.window :] if row.episode > self.curriculum_episodes
        ]
        # Find the fewest further episodes that fill the window and lift its mean to the threshold.
        for more in range(max(self.window - len(scores), 1), self.window):
            if reaches((sum(scores[more - self.window :]) + more * mean) / self.window, self.threshold):
                return len(self.episodes) + more
        return len(self.episodes) + self.window

    def get_state(self) -> State:
        columns = len(Episode._fields)
        for row in self.episodes[len(self._packed) // columns :]:
            self._packed.extend(row)
        return super().get_state() | {"episodes": np.array(self._packed).reshape(-1, columns)}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        rows = map(Episode._make, np.array(state["episodes"]).tolist())
        self.episodes = [row._replace(episode=int(row.episode), env_steps=int(row.env_steps)) for row in rows]
        self._packed = array("d")
        self.first_at_threshold = next((row.episode for row in self.episodes if self._reaches(row)), None)


class InfoStatistics(Stateful):
    """Statistics of the numbers in an env's ``info``, per agent episode.

    ``info/NAME`` is the last value. ``info_mean/NAME`` and ``info_sum/NAME`` aggregate over the steps.
    """

    state_fields = ("_tallies",)

    def __init__(self, num_agents: int) -> None:
        self._tallies: list[Tally] = [{} for _ in range(num_agents)]

    def record(self, infos: Sequence[Mapping[str, object]], done: Array) -> dict[int, dict[str, float]]:
        """Record one step, and return the metrics of the agent episodes that it ends, by agent."""
        self._tallies += [{} for _ in range(len(infos) - len(self._tallies))]
        for tally, info in zip(self._tallies, infos, strict=False):
            _add_to_tally(tally, info)
        ended = np.flatnonzero(done).tolist() if infos else []
        metrics = {agent: dict(_summarize(self._tallies[agent])) for agent in ended}
        for agent in ended:
            self._tallies[agent] = {}
        return metrics


def _add_to_tally(tally: Tally, info: Mapping[str, object], prefix: str = "") -> None:
    """Add the finite numbers in ``info`` to a tally. Nested dicts get dotted names, up to three dots."""
    for key, value in info.items():
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.item()
        if isinstance(value, _NUMBERS):
            name, number = f"{prefix}{key}", float(value)
            if math.isfinite(number) and (name in tally or len(tally) < MAX_NAMES):
                total, count, _ = tally.get(name, (0.0, 0, 0.0))
                tally[name] = [total + number, count + 1, number]
        elif isinstance(value, Mapping) and prefix.count(".") < 3:
            _add_to_tally(tally, value, f"{prefix}{key}.")


def _summarize(tally: Tally) -> Iterator[tuple[str, float]]:
    for name, (total, count, last) in tally.items():
        yield f"info/{name}", last
        yield f"info_mean/{name}", total / count
        yield f"info_sum/{name}", total
    successes = [tally[name][-1] for name in _SUCCESS_NAMES if name in tally]
    if successes:
        yield SUCCESS_RATE, float(bool(successes[0]))


class EpisodeTotal(NamedTuple):
    """Return and length of an agent episode, with the agent's own rewards separate from its group's."""

    own: float
    group: float | None
    steps: int


class EpisodeTotals:
    """Running sums of each Unity agent's rewards, as ML-Agents computes them.

    :param with_group: whether a step's reward includes the group's
    """

    def __init__(self, with_group: bool) -> None:
        self._with_group = with_group
        self._sums = np.zeros((0, 2))

    def record(self, step: Step) -> list[EpisodeTotal]:
        """Record one step, and return the totals of the valid episodes that it ends."""
        self._sums = resize_rows(self._sums, len(step.obs)) + np.stack(
            [step.score, ~step.each(step.idle)], axis=1
        )
        totals = []
        for agent in np.flatnonzero(step.done).tolist():
            total, steps = self._sums[agent].tolist()
            group = step.infos[agent].get(GROUP_RETURN) if step.infos else None
            if np.isfinite(total):
                totals.append(EpisodeTotal(total - self._with_group * (group or 0), group, int(steps)))
            self._sums[agent] = 0
        return totals
