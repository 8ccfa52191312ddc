"""In self-play one team learns at a time. The others are played by snapshots, or by the latest policy."""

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
from ..policy.load import saved_policy
from ..policy.policy import Policy
from ..policy.sb3_model import model_policy
from ..wrappers import PolicyAssignment, State, Step

SHORTEST_TURN = 5
"""A change of team cuts the lives under way, so a turn lasts for at least so many episodes."""


@dataclass
class Snapshot:
    config: Config
    saved: State
    ratings: dict[int, float]

    @cached_property
    def policy(self) -> Policy:
        return saved_policy(self.config, self.saved)


class League:
    """The behaviours of one run share a league."""

    def __init__(self, assignment: PolicyAssignment) -> None:
        self.assignment = assignment
        self.members: dict[str, Opponent] = {}
        """These are in self-play."""

    def get_teams(self, excluded: Container[str] = ()) -> list[int]:
        teams = self.assignment.teams
        names = [name for name in teams if self.assignment.plays_itself(name) and name not in excluded]
        return sorted({team for name in names for team in teams[name]})

    def opponents(self) -> list["Opponent"]:
        teams, learning = self.assignment.teams, self.assignment.learning_team
        return [member for name, member in self.members.items() if teams[name] != [learning]]

    def _learning_teams(self) -> list[int]:
        finished = [name for name, member in self.members.items() if not member.is_learning]
        return self.get_teams(excluded=finished)

    def change_team(self) -> None:
        """The next team that has a learner takes its turn."""
        teams = self._learning_teams()
        later = [team for team in teams if team > (self.assignment.learning_team or 0)]
        self.give_turn([*later, *teams, self.assignment.learning_team][0])

    def skip_finished(self) -> None:
        """Pass the turn on if the team that has it has no learner left."""
        if self.assignment.learning_team not in self._learning_teams():
            self.change_team()

    def give_turn(self, team: int | None) -> None:
        if team != self.assignment.learning_team:
            self.assignment.learning_team = team
            self.assignment.resets += 1
        for member in self.members.values():
            member.begin_turn()


class Opponent:
    """One behavior's snapshots and ratings. A behavior that has finished stays an opponent.

    A policy has a rating for each of its teams, since one team may have the easier part, as in chess.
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
        """None is the latest policy."""
        self._latest = latest
        self._rng = np.random.default_rng(config.seed)
        self._helper = league.assignment.opponents[name] = FixedNetwork(latest)
        league.members[name] = self

    def begin_turn(self) -> None:
        """Note that the learning team has changed."""

    def swap(self) -> None:
        is_latest = not self._snapshots or self._rng.random() < self.settings.latest_ratio
        self._opponent = None if is_latest else self._snapshots[self._rng.integers(len(self._snapshots))]
        self._helper.policy = self._opponent.policy if self._opponent else self._latest

    def set_state(self, state: State) -> None:
        self.ratings |= state.get("ratings", {})
        self._snapshots = [Snapshot(self.config, *snapshot) for snapshot in state.get("snapshots", ())]


class SelfPlay(Opponent):
    """A behavior that learns by self-play."""

    def __init__(self, model: BaseAlgorithm, config: Config, league: League, name: str) -> None:
        if len(league.get_teams()) < 2:
            raise UserError(
                "Self-play needs two teams, but all its agents have one Team Id in their Behavior Parameters."
            )
        super().__init__(model_policy(model), config, league, name)
        self.model = model
        self.is_learning = True
        self._next_snapshot = self._next_swap = 0
        self.begin_turn()

    @property
    def elo(self) -> float:
        return fmean(self.ratings.values())

    def begin_turn(self) -> None:
        self._turn_began = self.model.num_timesteps
        self._episodes = 0

    def record(self, step: Step) -> None:
        """A game is decided by the sign of the last reward of a group's last lives."""
        for reward in step.score[step.terminated & ~step.outlived]:
            if np.isfinite(reward):
                self._rate((np.sign(reward) + 1) / 2)
        env_steps = self.model.num_timesteps
        if env_steps >= self._next_snapshot:
            self._next_snapshot = env_steps + self.settings.save_steps
            self._snapshots.append(Snapshot(self.config, policy_state(self.model), dict(self.ratings)))
            del self._snapshots[: -self.settings.window]
        if env_steps >= self._next_swap:
            self._next_swap = env_steps + self.settings.swap_steps
            for opponent in self.league.opponents():
                opponent.swap()

    def _rate(self, result: float) -> None:
        own = self.league.assignment.learning_team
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
        self._episodes += 1
        steps = self.model.num_timesteps - self._turn_began
        turn_steps = self.settings.team_change or self.settings.save_steps
        if self._episodes >= SHORTEST_TURN and steps >= turn_steps:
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
            self.league.give_turn(state["team"])
        self.begin_turn()
