"""A player serves behaviours. Each that learns has a seat, and helpers play the others."""

import contextlib
import logging
import math
import shutil
import tempfile
import time
import weakref
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import EditorStopped, PlayerLost, PlayerQuit, SceneError
from ..scene import Parameters
from ..step import Array, Step, permitted
from .agents import (
    NO_ROW,
    BehaviorSlots,
    Decisions,
    PolicyAssignment,
    base_of,
    learner_of,
    no_such_behavior,
    team_of,
)
from .api4 import Api4Session
from .executable import find_executable
from .mlagents import MlagentsSession
from .process import HEADLESS, HIDDEN, SERVICES, Channel, start_player
from .session import AgentCounter, PlayerSettings, Session, malformed

log = logging.getLogger("sb3_control")


# MERGED: A launcher starts a player's process, and opens a session in whichever protocol that speaks.

EDITOR_PORTS = {"api4": 5005, "mlagents": 5004, "auto": 5004}


class Launcher:
    """``UnityScene`` describes the arguments."""

    def __init__(
        self,
        executable: str | Path | None,
        protocol: str,
        headless: bool | str,
        timeout: float,
        port: int | None,
        log_file: str | Path | None,
        arguments: Sequence[str] = (),
    ) -> None:
        if protocol not in ("auto", *SERVICES):
            raise ValueError(f"protocol must be auto, api4 or mlagents, not {protocol!r}.")
        self.executable = None if executable is None else find_executable(executable)
        self.protocol = protocol
        self.options: tuple[str, ...] = HEADLESS if headless else ()
        self._may_draw = headless != "always"
        self._arguments = arguments
        self._timeout = timeout
        self._port = port if self.executable else port or EDITOR_PORTS[protocol]
        self._is_log_temporary = log_file is None
        self.log_file = Path(
            log_file or Path(tempfile.mkdtemp(prefix="sb3_control_"), "player.log")
        ).absolute()
        self._resources = contextlib.ExitStack()
        weakref.finalize(self, self._resources.close)

    def launch(self, seed: int, settings: PlayerSettings) -> Session:
        self.stop()
        channel = Channel(self._port, self._timeout)  # This comes first, since a player connects only once.
        self._resources.callback(channel.close)
        if self.executable:
            options = [*self.options, *self._arguments]
            # A player leaves files where it runs, but the user's arguments may hold relative paths.
            folder = Path.cwd() if self._arguments else self.log_file.parent
            start_player(self.executable, channel, options, self.log_file, folder, self._resources)
        else:
            log.warning("Waiting for the Unity Editor on port %d: press Play.", channel.port)
        greeting = channel.receive()
        if self.protocol not in ("auto", channel.protocol):
            raise SceneError(
                f"The player does not speak {self.protocol}. Set env.protocol={channel.protocol} or auto."
            )
        self.protocol = str(channel.protocol)
        kind = Api4Session if self.protocol == "api4" else MlagentsSession
        return kind(channel, greeting, seed % 2**31, settings)

    def switch_graphics_on(self) -> bool:
        """Return whether the player has to be launched again for that."""
        if not (self.executable and self.options == HEADLESS):
            return False
        if not self._may_draw:
            log.warning("The player has no graphics, so a sensor that is a camera sees nothing.")
            return False
        self.options = HIDDEN
        return True

    def failure(self, error: PlayerLost) -> PlayerLost:
        """Stop the player, keep its log, and return the error with the log's path."""
        self._is_log_temporary = False
        self.stop()
        pointer = f" Its log: {self.log_file}." if self.executable else ""
        return PlayerLost(str(error).replace(pointer, "") + pointer)

    def stop(self) -> None:
        self._resources.close()

    def close(self) -> None:
        self.stop()
        if self._is_log_temporary:
            shutil.rmtree(self.log_file.parent, ignore_errors=True)


# MERGED: A player serves behaviours. Each that learns has a seat, and helpers play the others.

PATIENCE = 1000
"""Other behaviours may report for so many exchanges before the wanted one counts as missing."""


class Player:
    """The player computes once every seat whose agents have asked has answered.

    :param behavior: the one that learns; None gives a seat to each that has no helper
    :param rows: for each learner, or for all; None is as many as ask first
    :param count: watch the scene first, to find its behaviours and the rows that they need
    """

    def __init__(
        self,
        launcher: Launcher,
        settings: PlayerSettings,
        assignment: PolicyAssignment,
        behavior: str | None,
        seed: int,
        max_restarts: int,
        rows: Mapping[str, int] | int | None,
        count: bool,
    ) -> None:
        self.launcher = launcher
        self.settings = settings
        self.assignment = assignment
        self.seed = seed
        self.slots: dict[str, BehaviorSlots] = {}
        self.restarts = 0
        self._max_restarts = max_restarts if launcher.executable else 0
        self._behavior = behavior
        self._rows = rows
        self._count = count
        self._learners: dict[str, str] = {}
        """This has the learner of each full name."""
        self._actions: dict[str, Array] = {}
        self._is_computing = False
        self._deadline = math.inf
        self._failure: SceneError | None = None
        self.launch()

    def launch(self) -> None:
        self._failure = None
        self._is_computing = False
        try:
            self.session = self.launcher.launch(self.seed, self.settings)
            self._ask_for_reset()
            if self.slots or not self._discover():
                self._start_over()
        except PlayerLost as error:
            self._failure = SceneError("This player is closed.")
            raise self.launcher.failure(error) from error
        except BaseException:
            self.launcher.stop()
            raise

    def _discover(self) -> bool:
        """Give each learner a seat. Return whether the player has been launched again since."""
        counter, waited = AgentCounter(), 0
        while not any(ids.asking and self._learner_for(name) for name, ids in self.session.latest.items()):
            waited += 1
            if (
                self.session.names
                and (waited > PATIENCE or self.session.knows_all_names)
                and not self._is_known()
            ):
                raise no_such_behavior(self.session.names, self._behavior)
            self._pass()
        counter.add(self.session.latest)
        lost = self._watch(counter) if self._count else None
        self._take_seats(counter.rooms)
        if any(map(self.session.needs_graphics, self._learners)) and self.launcher.switch_graphics_on():
            self.launch()
        elif lost:
            self._recover(lost)
        else:
            if self._count:
                self._ask_for_reset()
            return False
        return True

    def _is_known(self) -> bool:
        return any(map(self._learner_for, self.session.names))

    def _learner_for(self, name: str) -> str | None:
        is_played = self._behavior is None and (
            name in self.assignment.fixed_policies or base_of(name) in self.assignment.fixed_policies
        )
        return None if is_played else learner_of(name, self._behavior)

    def _watch(self, counter: AgentCounter) -> PlayerLost | None:
        self.session.configure(replace(self.settings, time_scale=None))
        try:
            while not counter.is_sure:
                self._pass()
                counter.add(self.session.latest)
        except PlayerLost as error:
            return error
        self.settings.statistics.take()
        self.session.configure(self.settings)
        return None

    def _pass(self) -> None:
        """Give all agents zeros, and wait for the next exchange."""
        if any(ids.asking for ids in self.session.latest.values()):
            self._deadline = math.inf
        self._check_deadline()
        self.session.send_actions({})
        self.session.receive()

    def _check_deadline(self) -> None:
        timeout = self.session.channel.timeout
        self._deadline = min(self._deadline, time.monotonic() + timeout)
        if time.monotonic() > self._deadline:
            raise PlayerLost(f"No agent asked for a decision for {timeout:g} s (env.timeout).")

    def _take_seats(self, rooms: Mapping[str, int]) -> None:
        teams: defaultdict[str, list[str]] = defaultdict(list)
        for name in sorted(rooms):
            if learner := self._learner_for(name):
                teams[learner].append(name)
                self._learners[name] = learner
        for learner, names in teams.items():
            spec = self.session.spec(names[0])
            if any(self.session.spec(name) != spec for name in names):
                raise SceneError(
                    f"The teams of {learner} differ in their sensors or actions. Set env.behavior."
                )
            needed = (max if self.assignment.plays_itself(learner) else sum)(rooms[name] for name in names)
            given = self._rows.get(learner) if isinstance(self._rows, Mapping) else self._rows
            self.slots[learner] = BehaviorSlots(spec, given or needed)
            self.assignment.teams[learner] = sorted(
                {*self.assignment.teams.get(learner, ()), *map(team_of, names)}
            )
        rivals = [name for name, learner in self._learners.items() if self.assignment.plays_itself(learner)]
        if rivals and self.assignment.learning_team is None:
            self.assignment.learning_team = min(map(team_of, rivals))

    def _ask_for_reset(self) -> None:
        if self._is_computing:  # Another learner has answered, and the player's reply is of no more use.
            self.session.receive()
        self._is_computing = False
        self._resets = self.assignment.resets
        self._deadline = math.inf
        self.session.send_reset()
        self.session.receive()

    def _start_over(self) -> None:
        """Take the exchanges after a reset, until a learner's agents ask."""
        for name in self.session.names:
            if helper := self.assignment.fixed_policy_for(name):
                helper.forget(self)
        while not (decisions := self._distribute()):
            self._send()
            self.session.receive()
        self._is_computing = False
        for learner, seat in self.slots.items():
            seat.start_over(decisions.get(learner, {}))

    def reset(self) -> None:
        self.check_open()
        try:
            self._ask_for_reset()
            self._start_over()
        except PlayerLost as error:
            self._recover(error)

    def configure(self, parameters: Parameters) -> None:
        self.settings = replace(self.settings, reset_parameters=parameters)
        self.session.configure(self.settings)

    def _distribute(self) -> dict[str, dict[str, Decisions]]:
        """Let the helpers act on the latest exchange. Return the decisions of each learner, by full name."""
        decisions: dict[str, dict[str, Decisions]] = {}
        self._actions = {}
        for name, ids in self.session.latest.items():
            if len(set(ids.asking)) < len(ids.asking):
                raise malformed("one agent asks twice")
            learner, helper = self._learner_of(name), self.assignment.fixed_policy_for(name)
            if learner is None and helper is None:
                continue
            endings, asking = self.session.report(name)
            if helper:
                helper.forget(self, [ending.id for ending in endings])
            if learner is not None:
                self.slots[learner].endings += endings
                if asking:
                    decisions.setdefault(learner, {})[name] = asking
            elif helper and asking:
                self._actions[name] = self._helped(name, asking)
        if decisions:
            self._deadline = math.inf
        return decisions

    def _learner_of(self, name: str) -> str | None:
        if name not in self._learners and (learner := self._learner_for(name)):
            if learner in self.slots:  # It is a further team.
                self._learners[name] = learner
            elif not self.assignment.fixed_policy_for(name):
                self.session.warn_once(
                    f"{name} came too late to learn, and gets zeros. env.behavior chooses."
                )
        learner = self._learners.get(name)
        return learner if learner in self.slots and self.assignment.is_learning(name) else None

    def _helped(self, name: str, decisions: Decisions) -> Array:
        helper, spec = self.assignment.fixed_policy_for(name), self.session.spec(name)
        actions = (
            helper.act(self, spec, decisions) if helper else np.zeros((len(decisions.ids), spec.action_size))
        )
        return actions if decisions.allowed is None else permitted(actions, decisions.allowed, spec.branches)

    def answer(self, learner: str, actions: Array) -> None:
        """Take a row of actions for each of a seat's rows. They count if its agents have asked."""
        self.check_open()
        seat = self.slots[learner]
        if seat.steps or not seat.asked:
            return
        roster = seat.roster
        asked, outside = actions.reshape(len(actions), -1)[roster.rows], roster.rows == NO_ROW
        if roster.decisions.allowed is not None:
            allowed = permitted(asked, roster.decisions.allowed, seat.spec.branches)
            if (allowed != asked)[~outside].any():
                self.session.warn_once("The policy makes masked choices. The first allowed ones go instead.")
            asked = allowed
        if outside.any():
            asked[outside] = self._helped(next(iter(seat.asked)), roster.decisions.select(outside))
        self._actions |= seat.by_team(asked)
        self._send_if_answered()

    def _send_if_answered(self) -> None:
        if not (self._is_computing or any(seat.asked for seat in self.slots.values())):
            self._send()

    def _send(self) -> None:
        self._check_deadline()
        self.session.send_actions(self._actions)
        self._is_computing = True

    def poll(self, learner: str) -> Step | None:
        """Wait for one exchange. Return the seat's step, or None if that needs a further exchange.

        While the player waits for another learner, the step is one in which nobody moves or asks.
        """
        self.check_open()
        seat = self.slots[learner]
        if self._resets != self.assignment.resets:
            self.reset()
        elif not seat.steps:
            try:
                self._send_if_answered()
                if not self._is_computing:
                    return seat.roster.advance([], None)
                self._receive()
            except PlayerLost as error:
                self._recover(error)
        if not seat.steps:
            return None
        seat.is_fresh = False
        return seat.steps.popleft()

    def _receive(self) -> None:
        self._is_computing = False
        self.session.receive()
        for learner, decisions in self._distribute().items():
            self.slots[learner].advance(decisions)
        self._send_if_answered()

    def _recover(self, error: PlayerLost) -> None:
        is_stopped = isinstance(error, PlayerQuit) and not self.launcher.executable
        error = self.launcher.failure(error)
        self._is_computing = False
        while self.restarts < self._max_restarts:
            self.restarts += 1
            self.seed += 1_000_003  # With the same seed it would repeat its episodes.
            log.warning(
                "%s Restart %d of %d; its lives are dropped.", error, self.restarts, self._max_restarts
            )
            try:
                return self.launch()
            except PlayerLost as again:
                error = again
        self._failure = PlayerLost(f"{error} Gave up after {self.restarts} restart(s) (env.max_restarts).")
        if is_stopped:
            self._failure = EditorStopped("The Editor has left Play mode.")
        raise self._failure

    def check_open(self) -> None:
        if self._failure:
            raise self._failure

    def leave(self, learner: str) -> None:
        """Give up a seat, whose agents then go to its helper. The last to leave closes the player."""
        seat = self.slots.pop(learner, None)
        if not self.slots:
            self.close()
        elif seat and seat.asked and not self._failure:
            self._actions |= seat.by_team(self._helped(next(iter(seat.asked)), seat.roster.decisions))

    def close(self) -> None:
        self._failure = SceneError("This player is closed.")
        self.launcher.close()
