"""Self-play, in which one team learns at a time, and the others use snapshots or the latest policy."""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from ..agents.checkpoint import policy_state
from ..config.schema import Config
from ..errors import UserError
from ..policy.fixed import FixedNetwork
from ..policy.load import build_saved_policy
from ..policy.policy import Policy
from ..policy.sb3_model import wrap_model
from ..wrappers import PolicyAssignment, State, Step

MIN_TURN_EPISODES = 5
"""Minimum length of a team's turn, since a change of team interrupts the episodes in progress."""


@dataclass
class Snapshot:
    """An earlier policy, and its Elo rating for each team."""

    config: Config
    saved: State
    ratings: dict[int, float]

    @cached_property
    def policy(self) -> Policy:
        return build_saved_policy(self.config, self.saved)


class League:
    """The behaviors of a run that use self-play, and the rotation of the learning team."""

    def __init__(self, assignment: PolicyAssignment) -> None:
        self.assignment = assignment
        self.members: dict[str, Opponent] = {}

    def get_teams(self, excluded: Container[str] = ()) -> list[int]:
        """Return the teams of the behaviors that use self-play, except the ``excluded`` behaviors."""
        teams = self.assignment.teams
        names = [name for name in teams if self.assignment.plays_itself(name) and name not in excluded]
        return sorted({team for name in names for team in teams[name]})

    def opponents(self) -> list["Opponent"]:
        """Return the members that have agents outside the learning team."""
        teams, learning = self.assignment.teams, self.assignment.learning_team
        return [member for name, member in self.members.items() if teams[name] != [learning]]

    def _learning_teams(self) -> list[int]:
        """Return the teams that still have a learning behavior."""
        finished = [name for name, member in self.members.items() if not member.is_learning]
        return self.get_teams(excluded=finished)

    def change_team(self) -> None:
        """Pass the turn to the next team that has a learning behavior."""
        teams = self._learning_teams()
        later = [team for team in teams if team > (self.assignment.learning_team or 0)]
        self.set_learning_team([*later, *teams, self.assignment.learning_team][0])

    def skip_finished(self) -> None:
        """Pass the turn on if the learning team has no learning behavior left."""
        if self.assignment.learning_team not in self._learning_teams():
            self.change_team()

    def set_learning_team(self, team: int | None) -> None:
        if team != self.assignment.learning_team:
            self.assignment.learning_team = team
            self.assignment.resets += 1
        for member in self.members.values():
            member.begin_turn()


class Opponent:
    """One behavior's snapshots and ratings. A behavior that has finished stays an opponent.

    A policy has a rating for each of its teams, since one team may have an advantage, as in chess.
    """

    is_learning = False

    def __init__(self, latest: Policy, config: Config, league: League, name: str) -> None:
        self.config = config
        self.settings = config.selfplay
        self.league = league
        self.name = name
        self.ratings = dict.fromkeys(league.assignment.teams[name], self.settings.initial_elo)
        self._snapshots: list[Snapshot] = []
        self._opponent: Snapshot | None = None
        """Snapshot in use, or None for the latest policy."""
        self._latest = latest
        self._rng = np.random.default_rng(config.seed)
        self._fixed_policy = league.assignment.opponents[name] = FixedNetwork(latest)
        league.members[name] = self

    def add_new_teams(self) -> None:
        """Give an initial rating to each team that has appeared since the policies in use were rated."""
        for team in self.league.assignment.teams[self.name]:
            for ratings in (self.ratings, (self._opponent or self).ratings):
                ratings.setdefault(team, self.settings.initial_elo)

    def begin_turn(self) -> None:
        """Handle the start of a new turn. A behavior that no longer learns has nothing to do."""

    def sample_policy(self) -> None:
        """Choose the policy that plays against the learning team: the latest, or a random snapshot."""
        is_latest = not self._snapshots or self._rng.random() < self.settings.latest_ratio
        self._opponent = None if is_latest else self._snapshots[self._rng.integers(len(self._snapshots))]
        self._fixed_policy.policy = self._opponent.policy if self._opponent else self._latest

    def set_state(self, state: State) -> None:
        self.ratings |= state.get("ratings", {})
        teams = self.league.assignment.teams
        teams[self.name] = sorted({*teams[self.name], *self.ratings})
        self._snapshots = [Snapshot(self.config, *snapshot) for snapshot in state.get("snapshots", ())]


class SelfPlay(Opponent):
    """A behavior that learns by self-play."""

    def __init__(self, model: BaseAlgorithm, config: Config, league: League, name: str) -> None:
        super().__init__(wrap_model(model), config, league, name)
        self.model = model
        self.is_learning = True
        self._next_snapshot = self._next_swap = 0
        self.begin_turn()

    @property
    def elo(self) -> float:
        """Mean rating of the latest policy over its teams."""
        return fmean(self.ratings.values())

    def begin_turn(self) -> None:
        self._turn_start = self.model.num_timesteps
        self._episodes = 0

    def record(self, step: Step) -> None:
        """Rate the games that a step ends, and take a snapshot or swap opponents if due."""
        # The sign of the final reward of a group's last remaining agents decides a game.
        for reward in step.score[step.terminated & ~step.outlived]:
            if np.isfinite(reward):
                self._update_ratings((np.sign(reward) + 1) / 2)
        env_steps = self.model.num_timesteps
        if env_steps >= self._next_snapshot:
            self._next_snapshot = env_steps + self.settings.save_steps
            self._snapshots.append(Snapshot(self.config, policy_state(self.model), dict(self.ratings)))
            del self._snapshots[: -self.settings.window]
        if env_steps >= self._next_swap:
            self._next_swap = env_steps + self.settings.swap_steps
            for opponent in self.league.opponents():
                opponent.sample_policy()

    def _update_ratings(self, result: float) -> None:
        """Apply an Elo update. ``result`` is 1 for a win of the learning team, 0.5 for a draw, or 0."""
        own = self.league.assignment.learning_team
        for member in self.league.members.values():
            member.add_new_teams()
        tables = [(each._opponent or each).ratings for each in self.league.opponents()]
        rivals = [(ratings, team) for ratings in tables for team in ratings if team != own]
        if own not in self.ratings or not rivals:
            return
        lead = self.ratings[own] - fmean(ratings[team] for ratings, team in rivals)
        change = float(result - 1 / (1 + 10 ** (-lead / 400)))
        self.ratings[own] += change
        for ratings, team in rivals:
            ratings[team] -= change

    def on_episode_end(self) -> None:
        if len(self.league.get_teams()) < 2:  # Not checked at the start, since a team may act late.
            raise UserError(
                "Self-play needs two teams, but all its agents have one Team Id in their Behavior Parameters."
            )
        self._episodes += 1
        steps = self.model.num_timesteps - self._turn_start
        turn_steps = self.settings.team_change or self.settings.save_steps
        if self._episodes >= MIN_TURN_EPISODES and steps >= turn_steps:
            self.league.change_team()

    def metrics(self, episode: int) -> dict[str, float]:
        return {"selfplay/elo": self.elo, "selfplay/team": self.league.assignment.learning_team or 0}

    def close(self) -> None:
        self.is_learning = False
        self.league.skip_finished()

    def get_state(self) -> State:
        return {
            "ratings": self.ratings,
            "snapshots": [(snapshot.saved, snapshot.ratings) for snapshot in self._snapshots],
            "next_snapshot": self._next_snapshot,
            "team": self.league.assignment.learning_team,
        }

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._next_snapshot = state["next_snapshot"]
        self._rng = np.random.default_rng([self.config.seed, self.model.num_timesteps])
        if state["team"] in self.league.assignment.teams[self.name]:
            self.league.set_learning_team(state["team"])
        self.begin_turn()
