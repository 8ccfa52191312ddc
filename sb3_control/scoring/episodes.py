"""This module chooses the one life of each agent that goes into an episode.

A life is chosen when it begins, so its length and its return have no say in whether it counts.
An agent may play one life ahead for the next episode. While it is further ahead, its lives are not scored.
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from statistics import fmean, pstdev
from typing import NamedTuple

import numpy as np

from ..errors import UserError
from ..wrappers import Array, Flags, State

# MERGED: This module defines an episode and the solve rule.

LONG_EPISODE, ENDLESS_EPISODE = 10_000, 100_000
"""After so many steps without an episode, a task of no known limit gets a warning, and then an error."""


class Episode(NamedTuple):
    """This is one life of every agent. This is a row of ``scores.csv``."""

    episode: int
    score: float
    min: float
    max: float
    window_mean: float
    env_steps: int
    wall_seconds: float

    def metrics(self) -> dict[str, float]:
        """Return the figures under the names that trackers show."""
        return {
            "env_steps": self.env_steps,
            "episode": self.episode,
            "score/mean": self.score,
            "score/min": self.min,
            "score/max": self.max,
            "score/window_mean": self.window_mean,
            "time/wall_seconds": self.wall_seconds,
        }


def final_episodes(count: int) -> int:
    """Return how many of a run's episodes make its final score: the last tenth, from 1 to 10."""
    return min(max(count // 10, 1), 10)


def final_score(rows: Sequence[Episode]) -> float | None:
    return fmean(row.score for row in rows[-final_episodes(len(rows)) :]) if rows else None


def format_score(score: float, sign: str = "") -> str:
    """Return a score with two decimals, or with three digits if it is small."""
    return f"{score:{sign}.3g}" if 0 < abs(score) < 0.1 else f"{score:{sign}.2f}"


def format_std(returns: Sequence[float]) -> str:
    """Return a clause on how far single agents' returns differ. One return tells nothing of that."""
    return (
        f", std {format_score(pstdev(returns))} among {len(returns):,} agents' returns"
        if len(returns) > 1
        else ""
    )


def no_end_yet(steps: int) -> str:
    return (
        f"No episode has ended in {steps:,} steps. If the task never ends one, set env.max_episode_steps=N."
    )


def not_scored(lives: int) -> str:
    return f"Lives that had a non-finite value, and were not scored: {lives:,}."


def reaches(score: float, threshold: float | None) -> bool:
    # A return is a sum of a thousand floats, so one that is exactly at the threshold may round below it.
    return threshold is not None and score >= threshold - 1e-9


def solves(row: Episode, threshold: float | None, window: int, curriculum_episodes: float = 0) -> bool:
    return row.episode >= curriculum_episodes + window and reaches(row.window_mean, threshold)


# MERGED: This module chooses the one life of each agent that goes into an episode.
# MERGED:
# MERGED: A life is chosen when it begins, so its length and its return have no say in whether it counts.
# MERGED: An agent may play one life ahead for the next episode. While it is further ahead, its lives are

Metrics = dict[str, float]

THIS_EPISODE, NEXT_EPISODE, UNSCORED = range(3)
REMEMBERED_LIVES = 10
"""An agent's pace is judged by the longest of so many of its lives."""
SHORTEST_WAIT, LONGEST_WAIT = 100, 1000
"""An episode waits for a vacant row for between so many steps."""
MOST_VOID_IN_A_ROW = 20
MOST_VOID_PER_SOUND = 4
_NOT_FINITE = "had a non-finite observation or reward"
_NO_SCORE = "Such lives have no score, so the task needs mending first."


class AgentEpisode(NamedTuple):
    score: float
    ended: int
    """This is the step of the scene in which it ended."""
    figures: Metrics


class EpisodeSampler:
    """This holds at most two lives of each agent, however far their lengths are apart."""

    def __init__(self, num_agents: int) -> None:
        self.returns = np.zeros(num_agents)
        """These are the returns of the lives under way. That of a void life is not finite."""
        self.counts = {"sound": 0, "non_finite": 0, "cut": 0}
        """These count all the lives that have ended."""
        self._step = 0
        self._this_episode: dict[int, AgentEpisode] = {}
        self._next_episode: dict[int, AgentEpisode] = {}
        self._goes_to = np.full(num_agents, THIS_EPISODE)
        """This says which episode each agent's present life is for."""
        self._began = np.zeros(num_agents, np.int64)
        self._stale_from = np.zeros(num_agents)
        """This is the step from which an agent's life for the next episode is too old for it."""
        self._vacant_for = np.zeros(num_agents, np.int64)
        self._void_in_a_row = np.zeros(num_agents, np.int64)
        self._has_been_finite = np.ones(num_agents, bool)
        self._lengths: list[deque[int]] = [deque(maxlen=REMEMBERED_LIVES) for _ in range(num_agents)]
        """These count the steps of the scene from one end of a life to the next."""

    def record(
        self,
        reward: Array,
        done: Flags,
        vacant: Flags | None,
        cut: Flags | None,
        figures: Mapping[int, Metrics],
    ) -> list[AgentEpisode]:
        """Take one step. Return the lives of the episode that it completes, or none.

        :param reward: the task's own; one that is not finite makes its life void
        :param vacant: the rows that hold no life after this step
        :param cut: the agents whose lives end through no doing of their own, and so are void
        :param figures: what else is known of the lives that end, by agent
        """
        self._step += 1
        self.returns += reward
        self._check_streak(reward)
        if cut is not None and cut.any():
            self._drop_next_episode()
        ended = np.flatnonzero(done).tolist()
        for agent in ended:
            self._end(agent, cut is not None and cut[agent], figures.get(agent, {}))
        self._vacant_for = np.zeros_like(self._began) if vacant is None else (self._vacant_for + 1) * vacant
        if (not ended and vacant is None) or not self._is_complete():
            return []
        return self._close(unborn=done if vacant is None else done | vacant)

    def _end(self, agent: int, is_cut: bool, figures: Metrics) -> None:
        life = AgentEpisode(float(self.returns[agent]), self._step, figures)
        if not is_cut:
            self._lengths[agent].append(self._step - int(self._began[agent]))
            self._count(agent, "sound" if math.isfinite(life.score) else "non_finite")
        elif not self._vacant_for[agent]:
            self._count(agent, "cut")
        if not is_cut and math.isfinite(life.score) and self._goes_to[agent] != UNSCORED:
            chosen = self._this_episode if self._goes_to[agent] == THIS_EPISODE else self._next_episode
            chosen[agent] = life
        self._begin(agent)

    def _drop_next_episode(self) -> None:
        """Of its lives, only the short ones could have ended before the cut."""
        self._next_episode = {}
        self._goes_to[self._goes_to == NEXT_EPISODE] = UNSCORED

    def _begin(self, agent: int) -> None:
        self.returns[agent] = 0
        self._began[agent] = self._step
        self._choose(agent)

    def _choose(self, agent: int) -> None:
        """Say what the agent's coming life is for."""
        if agent not in self._this_episode:
            self._goes_to[agent] = THIS_EPISODE
        elif agent not in self._next_episode:
            self._goes_to[agent] = NEXT_EPISODE
            self._stale_from[agent] = self._step + 2 * max(self._lengths[agent], default=math.inf)
        else:
            self._goes_to[agent] = UNSCORED

    def _is_complete(self) -> bool:
        present = self._this_episode
        if np.count_nonzero(self._vacant_for) + len(present) < len(self.returns):
            return False
        return not any(self._is_awaited(agent) for agent in range(len(self.returns)) if agent not in present)

    def _is_awaited(self, agent: int) -> bool:
        """A slow agent's row is vacant between its lives, so a row is given up only after a while."""
        longest = max(self._lengths[agent], default=0)
        wait = min(max(2 * longest, SHORTEST_WAIT), LONGEST_WAIT)
        return bool(self._vacant_for[agent] <= wait)

    def _close(self, unborn: Flags) -> list[AgentEpisode]:
        """``unborn`` are the agents whose present life has not taken a step."""
        lives, ahead = self._this_episode, self._next_episode
        is_fresh = self._step < self._stale_from
        self._this_episode = {agent: life for agent, life in ahead.items() if is_fresh[agent]}
        self._next_episode = {}
        is_ahead = self._goes_to == NEXT_EPISODE
        self._goes_to[is_ahead] = np.where(is_fresh[is_ahead], THIS_EPISODE, UNSCORED)
        for agent in np.flatnonzero(unborn).tolist():
            self._choose(agent)
        return [lives[agent] for agent in sorted(lives)]

    def _count(self, agent: int, kind: str) -> None:
        self.counts[kind] += 1
        self._void_in_a_row[agent] = 0 if kind == "sound" else self._void_in_a_row[agent] + 1
        if self._void_in_a_row[agent] >= MOST_VOID_IN_A_ROW:
            cause = "were cut short by a restart of the scene" if kind == "cut" else _NOT_FINITE
            raise UserError(f"The last {MOST_VOID_IN_A_ROW} lives of agent {agent} {cause}. {_NO_SCORE}")

    def _check_streak(self, reward: Array) -> None:
        """A life whose state is not finite may never end."""
        self._has_been_finite |= np.isfinite(reward)
        if self._step % LONG_EPISODE:
            return
        if not self._has_been_finite.all():
            agent = self._has_been_finite.argmin()
            raise UserError(f"The last {LONG_EPISODE:,} steps of agent {agent} {_NOT_FINITE}. {_NO_SCORE}")
        self._has_been_finite[:] = False

    def check_mostly_valid(self) -> None:
        """Refuse a task that has given little else than lives with non-finite values."""
        void, sound = self.counts["non_finite"], self.counts["sound"]
        if void > MOST_VOID_PER_SOUND * max(sound, 1 / 2):
            raise UserError(f"{void:,} of {void + sound:,} lives {_NOT_FINITE}. {_NO_SCORE}")

    def restart(self) -> None:
        """Every agent begins a new life."""
        for agent in range(len(self.returns)):
            self._begin(agent)

    def forget_waiting(self) -> None:
        """Forget the lives that have ended, and are in no episode yet."""
        self._this_episode = {}
        self._next_episode = {}
        self._goes_to[:] = THIS_EPISODE

    def get_state(self) -> State:
        return {
            "returns": self.returns.copy(),
            "counts": dict(self.counts),
            "step": self._step,
            "this_episode": {agent: tuple(life) for agent, life in self._this_episode.items()},
            "next_episode": {agent: tuple(life) for agent, life in self._next_episode.items()},
            "goes_to": self._goes_to.copy(),
            "began": self._began.copy(),
            "stale_from": self._stale_from.copy(),
            "vacant_for": self._vacant_for.copy(),
            "void_in_a_row": self._void_in_a_row.copy(),
            "lengths": [list(lengths) for lengths in self._lengths],
        }

    def set_state(self, state: State) -> None:
        self.returns[:] = state["returns"]
        self.counts = dict(state["counts"])
        self._step = state["step"]
        self._this_episode = {agent: AgentEpisode(*life) for agent, life in state["this_episode"].items()}
        self._next_episode = {agent: AgentEpisode(*life) for agent, life in state["next_episode"].items()}
        self._goes_to[:] = state["goes_to"]
        self._began[:] = state["began"]
        self._stale_from[:] = state["stale_from"]
        self._vacant_for[:] = state["vacant_for"]
        self._void_in_a_row[:] = state["void_in_a_row"]
        self._lengths = [deque(lengths, REMEMBERED_LIVES) for lengths in state["lengths"]]
