"""Scored episodes, the solve rule, and the sampler that picks one agent episode per agent for each.

An *agent episode* is one agent's trajectory from a reset to its end. An *episode* averages one per agent.
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from statistics import fmean, pstdev
from typing import NamedTuple

import numpy as np

from ..errors import UserError
from ..wrappers import Array, Flags, State, Stateful

LONG_EPISODE, ENDLESS_EPISODE = 10_000, 100_000
"""Steps without an episode after which an env with no known time limit gets a warning, and an error."""
THIS_EPISODE, NEXT_EPISODE, UNSCORED = range(3)
"""Episode that an agent episode counts toward. Checkpoints store these values."""
LENGTH_HISTORY = 10
"""Number of recent episode lengths kept per agent. The longest says how slow the agent is."""
MIN_WAIT, MAX_WAIT = 100, 1000
"""Bounds on the number of steps that an episode waits for an empty slot."""
MAX_INVALID_STREAK = 20
MAX_INVALID_PER_VALID = 4
_NOT_FINITE = "had a non-finite observation or reward"
_NO_SCORE = "Such episodes have no score, so the env must be fixed first."


Metrics = dict[str, float]


class Episode(NamedTuple):
    """Row of ``scores.csv``: statistics of one agent episode per agent."""

    episode: int
    score: float
    min: float
    max: float
    window_mean: float
    env_steps: int
    wall_seconds: float

    def metrics(self) -> dict[str, float]:
        """Return the values under the names that trackers show."""
        return {
            "env_steps": self.env_steps,
            "episode": self.episode,
            "score/mean": self.score,
            "score/min": self.min,
            "score/max": self.max,
            "score/window_mean": self.window_mean,
            "time/wall_seconds": self.wall_seconds,
        }


def count_final_episodes(count: int) -> int:
    """Return how many episodes a run's final score averages: the last tenth, from 1 to 10."""
    return min(max(count // 10, 1), 10)


def final_score(rows: Sequence[Episode]) -> float | None:
    return fmean(row.score for row in rows[-count_final_episodes(len(rows)) :]) if rows else None


def format_score(score: float, sign: str = "") -> str:
    """Format a score with two decimals, or with three significant digits if it is small."""
    return f"{score:{sign}.3g}" if 0 < abs(score) < 0.1 else f"{score:{sign}.2f}"


def format_std(returns: Sequence[float]) -> str:
    """Format the std of the agents' returns as a clause, which is empty for a single return."""
    if len(returns) < 2:
        return ""
    return f", std {format_score(pstdev(returns))} among {len(returns):,} agents' returns"


def format_no_episode_end(steps: int) -> str:
    """Return the message for an env that has not ended an episode."""
    return f"No episode has ended in {steps:,} steps. If the env never ends one, set env.max_episode_steps=N."


def format_unscored(count: int) -> str:
    """Return the message that counts the agent episodes with non-finite values."""
    return f"Agent episodes that had a non-finite value, and were not scored: {count:,}."


def reaches(score: float, threshold: float | None) -> bool:
    """Return whether there is a threshold and the score reaches it."""
    # A return is a sum of a thousand floats, so one that is exactly at the threshold may round below it.
    return threshold is not None and score >= threshold - 1e-9


def solves(row: Episode, threshold: float | None, window: int, curriculum_episodes: float = 0) -> bool:
    """Return whether ``row`` ends a full window, after the curriculum, whose mean reaches the threshold."""
    return row.episode >= curriculum_episodes + window and reaches(row.window_mean, threshold)


class AgentEpisode(NamedTuple):
    """Finished episode of one agent."""

    score: float
    ended: int
    """Vector env step at which it ended."""
    metrics: Metrics


class EpisodeSampler(Stateful):
    """Sampler that picks one agent episode per agent for each scored episode.

    An agent episode is picked when it begins, so neither its length nor its return biases the choice.
    An agent may run one episode ahead; any further ones are not scored. So at most two are held per
    agent, however much their lengths differ.
    """

    state_fields = (
        *("returns", "counts", "_step", "_this_episode", "_next_episode", "_target", "_began"),
        *("_stale_from", "_empty_for", "_invalid_streak", "_lengths"),
    )
    agent_fields = dict.fromkeys(("returns", "_began", "_stale_from", "_empty_for", "_invalid_streak"), 0)
    agent_fields |= {"_target": THIS_EPISODE, "_has_been_finite": True}

    def __init__(self, num_agents: int) -> None:
        self.returns = np.zeros(num_agents)
        """Running return of each agent, non-finite if its episode is invalid."""
        self.counts = {"valid": 0, "non_finite": 0, "interrupted": 0}
        """Number of finished agent episodes that were valid, non-finite and interrupted."""
        self._step = 0
        self._this_episode: dict[int, AgentEpisode] = {}
        self._next_episode: dict[int, AgentEpisode] = {}
        self._target = np.full(num_agents, THIS_EPISODE)
        """Episode that each agent's current trajectory counts toward."""
        self._began = np.zeros(num_agents, np.int64)
        self._stale_from = np.zeros(num_agents)
        """Step from which an agent's trajectory for the next episode is too old to be used."""
        self._empty_for = np.zeros(num_agents, np.int64)
        self._invalid_streak = np.zeros(num_agents, np.int64)
        self._has_been_finite = np.ones(num_agents, bool)
        self._lengths: list[deque[int]] = [deque(maxlen=LENGTH_HISTORY) for _ in range(num_agents)]
        """Vector env steps between consecutive episode ends, per agent."""

    def resize(self, num_agents: int) -> None:
        known = len(self.returns)
        super().resize(num_agents)
        self._began[known:] = self._step
        lengths = [*self._lengths, *[()] * num_agents][:num_agents]
        self._lengths = [deque(each, LENGTH_HISTORY) for each in lengths]
        self._this_episode, self._next_episode = (
            {agent: AgentEpisode(*result) for agent, result in results.items() if agent < num_agents}
            for results in (self._this_episode, self._next_episode)
        )

    def record(
        self,
        reward: Array,
        done: Flags,
        empty: Flags | None,
        interrupted: Flags | None,
        metrics: Mapping[int, Metrics],
    ) -> list[AgentEpisode]:
        """Record one vector env step.

        :param reward: the env's raw rewards; a non-finite one makes its agent episode invalid
        :param empty: the slots that hold no agent after this step
        :param interrupted: the agents whose episodes an outside reset ended, which are not scored
        :param metrics: extra metrics of the agent episodes that end, by agent
        :return: the agent episodes of the episode that this step completes, or an empty list
        """
        if len(reward) > len(self.returns):
            self.resize(len(reward))
        self._step += 1
        self.returns += reward
        self._check_finite(reward)
        if interrupted is not None and interrupted.any():
            self._drop_next_episode()
        ended = np.flatnonzero(done).tolist()
        for agent in ended:
            self._end(agent, interrupted is not None and interrupted[agent], metrics.get(agent, {}))
        self._empty_for = np.zeros_like(self._began) if empty is None else (self._empty_for + 1) * empty
        if (not ended and empty is None) or not self._is_complete():
            return []
        return self._finish_episode(unstarted=done if empty is None else done | empty)

    def _end(self, agent: int, interrupted: bool, metrics: Metrics) -> None:
        result = AgentEpisode(float(self.returns[agent]), self._step, metrics)
        if not interrupted:
            self._lengths[agent].append(self._step - int(self._began[agent]))
            self._count(agent, "valid" if math.isfinite(result.score) else "non_finite")
        elif not self._empty_for[agent]:  # An empty slot has no episode to interrupt.
            self._count(agent, "interrupted")
        if not interrupted and math.isfinite(result.score) and self._target[agent] != UNSCORED:
            chosen = self._this_episode if self._target[agent] == THIS_EPISODE else self._next_episode
            chosen[agent] = result
        self._begin(agent)

    def _drop_next_episode(self) -> None:
        """Discard the next episode at an interruption, since only its short trajectories can have ended."""
        self._next_episode = {}
        self._target[self._target == NEXT_EPISODE] = UNSCORED

    def _begin(self, agent: int) -> None:
        self.returns[agent] = 0
        self._began[agent] = self._step
        self._choose_target(agent)

    def _choose_target(self, agent: int) -> None:
        """Decide which episode the agent's coming trajectory counts toward."""
        if agent not in self._this_episode:
            self._target[agent] = THIS_EPISODE
        elif agent not in self._next_episode:
            self._target[agent] = NEXT_EPISODE
            self._stale_from[agent] = self._step + 2 * max(self._lengths[agent], default=math.inf)
        else:
            self._target[agent] = UNSCORED

    def _is_complete(self) -> bool:
        """Return whether every agent has a finished trajectory, or a slot that has been empty too long."""
        finished = self._this_episode
        if np.count_nonzero(self._empty_for) + len(finished) < len(self.returns):
            return False
        return not any(
            self._should_wait(agent) for agent in range(len(self.returns)) if agent not in finished
        )

    def _should_wait(self, agent: int) -> bool:
        """Return whether to keep waiting for an agent. A slow agent's slot is empty between its episodes."""
        longest = max(self._lengths[agent], default=0)
        wait = min(max(2 * longest, MIN_WAIT), MAX_WAIT)
        return bool(self._empty_for[agent] <= wait)

    def _finish_episode(self, unstarted: Flags) -> list[AgentEpisode]:
        """Return the agent episodes of the completed episode, and start the next.

        :param unstarted: the agents whose current episode has not taken a step
        """
        finished, ahead = self._this_episode, self._next_episode
        # Trajectories chosen for the next episode move up, unless they are stale.
        is_fresh = self._step < self._stale_from
        self._this_episode = {agent: result for agent, result in ahead.items() if is_fresh[agent]}
        self._next_episode = {}
        is_ahead = self._target == NEXT_EPISODE
        self._target[is_ahead] = np.where(is_fresh[is_ahead], THIS_EPISODE, UNSCORED)
        for agent in np.flatnonzero(unstarted).tolist():
            self._choose_target(agent)
        return [finished[agent] for agent in sorted(finished)]

    def _count(self, agent: int, kind: str) -> None:
        """Count a finished agent episode, and raise if too many in a row were invalid."""
        self.counts[kind] += 1
        self._invalid_streak[agent] = 0 if kind == "valid" else self._invalid_streak[agent] + 1
        if self._invalid_streak[agent] >= MAX_INVALID_STREAK:
            cause = "were interrupted by a restart of the env" if kind == "interrupted" else _NOT_FINITE
            raise UserError(f"The last {MAX_INVALID_STREAK} episodes of agent {agent} {cause}. {_NO_SCORE}")

    def _check_finite(self, reward: Array) -> None:
        """Raise if an agent has had only non-finite rewards for a long time, as its episode may never end."""
        self._has_been_finite |= np.isfinite(reward)
        if self._step % LONG_EPISODE:
            return
        if not self._has_been_finite.all():
            agent = self._has_been_finite.argmin()
            raise UserError(f"The last {LONG_EPISODE:,} steps of agent {agent} {_NOT_FINITE}. {_NO_SCORE}")
        self._has_been_finite[:] = False

    def check_mostly_valid(self) -> None:
        """Raise if most agent episodes had non-finite values."""
        invalid, valid = self.counts["non_finite"], self.counts["valid"]
        if invalid > MAX_INVALID_PER_VALID * max(valid, 1 / 2):
            raise UserError(f"{invalid:,} of {invalid + valid:,} agent episodes {_NOT_FINITE}. {_NO_SCORE}")

    def restart(self) -> None:
        """Start a new episode for every agent."""
        for agent in range(len(self.returns)):
            self._begin(agent)

    def drop_pending(self) -> None:
        """Discard the finished agent episodes that are not part of a scored episode yet."""
        self._this_episode = {}
        self._next_episode = {}
        self._target[:] = THIS_EPISODE

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.resize(len(self.returns))


def format_conditions(backend: object, features: object) -> str:
    """Say where a result was measured and on which inputs, so that a simulator's cannot pass for Unity's."""
    place = {"built-in": "the built-in simulator", "gymnasium": "a Gymnasium env", "Unity": "a Unity player"}
    inputs = {"derived": " with derived features", "raw": " with raw observations"}
    return f"on {place.get(str(backend), backend)}{inputs.get(str(features), '')}"
