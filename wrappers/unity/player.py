"""Launching of a Unity player, and routing of its agents to learners and fixed policies."""

import contextlib
import logging
import math
import shutil
import tempfile
import time
import weakref
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import EditorStopped, PlayerLost, PlayerQuit, SceneError
from ..scene import Parameters
from ..spec import get_base_name
from ..step import Array, Step, replace_masked_actions
from . import agents
from .agents import NO_SLOT, BehaviorSlots, Decisions, get_team, match_learner
from .api4 import Api4Session
from .executable import find_executable
from .mlagents import MlagentsSession
from .process import HEADLESS, HIDDEN, SERVICES, Channel, start_player
from .session import AgentCounter, PlayerSettings, Session, malformed_error

log = logging.getLogger("sb3_control")


EDITOR_PORTS = {"api4": 5005, "mlagents": 5004, "auto": 5004}
MAX_WAIT_EXCHANGES = 1000
"""Exchanges in which only other behaviors may report before the wanted one counts as missing."""


class Launcher:
    """Launcher of a player's process, which opens a session in the protocol that the player speaks."""

    def __init__(self, settings: PlayerSettings) -> None:
        protocol, port, log_file = settings.protocol, settings.port, settings.log_file
        if protocol not in ("auto", *SERVICES):
            raise ValueError(f"protocol must be auto, api4 or mlagents, not {protocol!r}.")
        self.executable = None if settings.executable is None else find_executable(settings.executable)
        self.protocol = protocol
        self.options: tuple[str, ...] = HEADLESS if settings.headless else ()
        self._allow_graphics = settings.headless != "always"
        self._port = port if self.executable else port or EDITOR_PORTS[protocol]
        self._is_log_temporary = log_file is None
        log_file = log_file or Path(tempfile.mkdtemp(prefix="sb3_control_"), "player.log")
        self.log_file = Path(log_file).absolute()
        self._resources = contextlib.ExitStack()
        weakref.finalize(self, self._resources.close)

    def launch(self, seed: int, settings: PlayerSettings) -> Session:
        """Stop any running player, start a new one or wait for the Editor, and do the handshake."""
        self.stop()
        # Listen before starting the player, which tries to connect only once.
        channel = Channel(self._port, settings.timeout)
        self._resources.callback(channel.close)
        if self.executable:
            options = [*self.options, *settings.arguments]
            # A player writes to its working directory, but the user's arguments may hold relative paths.
            folder = Path.cwd() if settings.arguments else self.log_file.parent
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

    def enable_graphics(self) -> bool:
        """Turn graphics on if allowed, and return whether that needs a relaunch."""
        if not (self.executable and self.options == HEADLESS):
            return False
        if not self._allow_graphics:
            log.warning("The player has no graphics, so a sensor that is a camera sees nothing.")
            return False
        self.options = HIDDEN
        return True

    def handle_failure(self, error: PlayerLost) -> PlayerLost:
        """Stop the player, keep its log, and return the error with the log's path."""
        self._is_log_temporary = False
        self.stop()
        hint = f" Its log: {self.log_file}." if self.executable else ""
        return PlayerLost(str(error).replace(hint, "") + hint)

    def stop(self) -> None:
        self._resources.close()

    def close(self) -> None:
        self.stop()
        if self._is_log_temporary:
            shutil.rmtree(self.log_file.parent, ignore_errors=True)


class Player:
    """Running Unity player, shared by the behaviors that learn. Fixed policies control the others.

    The player steps once every learner with pending requests has submitted its actions.
    """

    def __init__(self, settings: PlayerSettings) -> None:
        self.launcher = Launcher(settings)
        self.settings = settings
        self.assignment = settings.assignment
        self.seed = settings.seed
        self.slots: dict[str, BehaviorSlots] = {}
        self.restarts = 0
        self._max_restarts = settings.max_restarts if self.launcher.executable else 0
        self._capacity = settings.capacity if settings.asynchronous else None
        self._needs_count = settings.asynchronous and not isinstance(settings.capacity, int)
        self._learners: dict[str, str] = {}
        """Learner of each full behavior name."""
        self._actions: dict[str, Array] = {}
        self._is_stepping = False
        self._deadline = math.inf
        self._failure: SceneError | None = None
        self.launch()

    def launch(self) -> None:
        """Launch or relaunch the player, and run it up to its first decisions."""
        self._failure = None
        self._is_stepping = False
        try:
            self.session = self.launcher.launch(self.seed, self.settings)
            self._request_reset()
            if self.slots or not self._discover():
                self._finish_reset()
        except PlayerLost as error:
            self._failure = SceneError("This player is closed.")
            raise self.launcher.handle_failure(error) from error
        except BaseException:
            self.launcher.stop()
            raise

    def _discover(self) -> bool:
        """Find the learners and allocate their slots. Return whether that relaunched the player."""
        session, counter, waited = self.session, AgentCounter(), 0
        # Step until an agent of some learner requests a decision.
        while not any(ids.requesting and self._match_learner(name) for name, ids in session.latest.items()):
            waited += 1
            has_seen_all = waited > MAX_WAIT_EXCHANGES or session.knows_all_behaviors
            if has_seen_all and session.names and not any(map(self._match_learner, session.names)):
                raise agents.behavior_error(session.names, self.settings.behavior)
            self._step_with_zeros()
        counter.add(session.latest)
        lost = self._count_agents(counter) if self._needs_count else None
        self._allocate_slots(counter.capacities)
        # Relaunch if a camera needs graphics, or if the player was lost while counting.
        if any(map(session.needs_graphics, self._learners)) and self.launcher.enable_graphics():
            self.launch()
        elif lost:
            self._recover(lost)
        else:
            if self._needs_count:
                self._request_reset()
            return False
        return True

    def _match_learner(self, name: str) -> str | None:
        """Return the learner that a full name belongs to, or None if it should not learn."""
        fixed = self.assignment.fixed_policies
        is_fixed = self.settings.behavior is None and (name in fixed or get_base_name(name) in fixed)
        return None if is_fixed else match_learner(name, self.settings.behavior)

    def _count_agents(self, counter: AgentCounter) -> PlayerLost | None:
        """Step at full speed until the count is done. Return the error if the player is lost."""
        self.session.configure(replace(self.settings, time_scale=None))
        try:
            while not counter.is_done:
                self._step_with_zeros()
                counter.add(self.session.latest)
        except PlayerLost as error:
            return error
        self.settings.statistics.take()  # Discard the statistics of these steps.
        self.session.configure(self.settings)
        return None

    def _step_with_zeros(self) -> None:
        """Send zero actions to all agents, and wait for the next exchange."""
        if any(ids.requesting for ids in self.session.latest.values()):
            self._deadline = math.inf
        self._check_deadline()
        self.session.send_actions({})
        self.session.receive()

    def _check_deadline(self) -> None:
        """Start the timeout for the next decision if it is not running, and raise if it has expired."""
        timeout = self.session.channel.timeout
        self._deadline = min(self._deadline, time.monotonic() + timeout)
        if time.monotonic() > self._deadline:
            raise PlayerLost(f"No agent asked for a decision for {timeout:g} s (env.timeout).")

    def _allocate_slots(self, capacities: Mapping[str, int]) -> None:
        assignment = self.assignment
        teams: defaultdict[str, list[str]] = defaultdict(list)
        for name in sorted(capacities):
            if learner := self._match_learner(name):
                teams[learner].append(name)
                self._learners[name] = learner
        for learner, names in teams.items():
            spec = self.session.spec(names[0])
            if any(self.session.spec(name) != spec for name in names):
                raise SceneError(
                    f"The teams of {learner} differ in their sensors or actions. Set env.behavior."
                )
            # In self-play, only one team at a time occupies the slots.
            needed = (max if assignment.plays_itself(learner) else sum)(capacities[name] for name in names)
            given = self._capacity.get(learner) if isinstance(self._capacity, Mapping) else self._capacity
            self.slots[learner] = BehaviorSlots(spec, given or needed)
            assignment.teams[learner] = sorted({*assignment.teams.get(learner, ()), *map(get_team, names)})
        self_play = [name for name, learner in self._learners.items() if assignment.plays_itself(learner)]
        if self_play and assignment.learning_team is None:
            assignment.learning_team = min(map(get_team, self_play))

    def _request_reset(self) -> None:
        if self._is_stepping:  # Discard the reply to the actions that another learner has sent.
            self.session.receive()
        self._is_stepping = False
        self._resets = self.assignment.resets
        self._deadline = math.inf
        self.session.send_reset()
        self.session.receive()

    def _finish_reset(self) -> None:
        """Process the exchanges after a reset until some learner's agents request a decision."""
        for name in self.session.names:
            if policy := self.assignment.fixed_policy_for(name):
                policy.forget(self)
        while not (decisions := self._dispatch()):
            self._send()
            self.session.receive()
        self._is_stepping = False
        for learner, slots in self.slots.items():
            slots.reset(decisions.get(learner, {}))

    def reset(self) -> None:
        self.check_open()
        try:
            self._request_reset()
            self._finish_reset()
        except PlayerLost as error:
            self._recover(error)

    def configure(self, parameters: Parameters) -> None:
        self.settings = replace(self.settings, reset_parameters=parameters)
        self.session.configure(self.settings)

    def _dispatch(self) -> dict[str, dict[str, Decisions]]:
        """Route the latest exchange: fixed policies act, and learners collect their endings.

        :return: the decisions of each learner, by full name
        """
        decisions: dict[str, dict[str, Decisions]] = {}
        self._actions = {}
        for name, ids in self.session.latest.items():
            if len(set(ids.requesting)) < len(ids.requesting):
                raise malformed_error("one agent asks twice")
            learner, policy = self._find_learner(name), self.assignment.fixed_policy_for(name)
            if learner is None and policy is None:
                continue
            endings, requesting = self.session.report(name)
            if policy:
                policy.forget(self, [ending.id for ending in endings])
            if learner is not None:
                self.slots[learner].endings += endings
                if requesting:
                    decisions.setdefault(learner, {})[name] = requesting
            elif policy and requesting:
                self._actions[name] = self._act_fixed(name, requesting)
        if decisions:
            self._deadline = math.inf
        return decisions

    def _find_learner(self, name: str) -> str | None:
        """Return the learner that currently controls a full name, registering teams that appear late."""
        if name not in self._learners and (learner := self._match_learner(name)):
            if learner in self.slots:  # Another team of an existing learner.
                self._learners[name] = learner
            elif not self.assignment.fixed_policy_for(name):
                self.session.warn_once(
                    f"{name} came too late to learn, and gets zeros. env.behavior chooses."
                )
        learner = self._learners.get(name)
        return learner if learner in self.slots and self.assignment.is_learning(name) else None

    def _act_fixed(self, name: str, decisions: Decisions) -> Array:
        """Return the actions of the fixed policy for ``name``, or zeros, with action masks applied."""
        policy, spec = self.assignment.fixed_policy_for(name), self.session.spec(name)
        actions = (
            policy.act(self, spec, decisions) if policy else np.zeros((len(decisions.ids), spec.action_size))
        )
        return (
            actions
            if decisions.allowed is None
            else replace_masked_actions(actions, decisions.allowed, spec.branches)
        )

    def submit_actions(self, learner: str, actions: Array) -> None:
        """Take one action per slot of a learner. Only those of requesting agents are sent."""
        self.check_open()
        slots = self.slots[learner]
        if slots.steps or not slots.pending:
            return
        index = slots.index
        # Reorder the actions from slot order to the order of the requests.
        ordered = actions.reshape(len(actions), -1)[index.slots]
        overflow = index.slots == NO_SLOT
        if index.decisions.allowed is not None:
            allowed = replace_masked_actions(ordered, index.decisions.allowed, slots.spec.branches)
            if (allowed != ordered)[~overflow].any():
                self.session.warn_once("The policy picks masked actions. The first allowed ones go instead.")
            ordered = allowed
        if overflow.any():
            ordered[overflow] = self._act_fixed(next(iter(slots.pending)), index.decisions.select(overflow))
        self._actions |= slots.split_by_team(ordered)
        self._send_if_answered()

    def _send_if_answered(self) -> None:
        if not (self._is_stepping or any(slots.pending for slots in self.slots.values())):
            self._send()

    def _send(self) -> None:
        self._check_deadline()
        self.session.send_actions(self._actions)
        self._is_stepping = True

    def poll(self, learner: str) -> Step | None:
        """Wait for one exchange. Return the learner's next step, or None if that needs more exchanges.

        While the player waits for another learner, the step has no transitions and no requests.
        """
        self.check_open()
        slots = self.slots[learner]
        if self._resets != self.assignment.resets:
            self.reset()
        elif not slots.steps:
            try:
                self._send_if_answered()
                if not self._is_stepping:
                    return slots.index.advance([], None)
                self._receive()
            except PlayerLost as error:
                self._recover(error)
        if not slots.steps:
            return None
        slots.is_fresh = False
        return slots.steps.popleft()

    def _receive(self) -> None:
        self._is_stepping = False
        self.session.receive()
        for learner, decisions in self._dispatch().items():
            self.slots[learner].advance(decisions)
        self._send_if_answered()

    def _recover(self, error: PlayerLost) -> None:
        """Relaunch a lost player, or raise once the restarts are used up."""
        is_stopped = isinstance(error, PlayerQuit) and not self.launcher.executable
        error = self.launcher.handle_failure(error)
        self._is_stepping = False
        while self.restarts < self._max_restarts:
            self.restarts += 1
            self.seed += 1_000_003  # With the same seed it would repeat its episodes.
            log.warning(
                "%s Restart %d of %d; its episodes are dropped.", error, self.restarts, self._max_restarts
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
        """Hand the agents of a learner to its fixed policy. Close the player if no learner remains."""
        slots = self.slots.pop(learner, None)
        if not self.slots:
            self.close()
        elif slots and slots.pending and not self._failure:
            actions = self._act_fixed(next(iter(slots.pending)), slots.index.decisions)
            self._actions |= slots.split_by_team(actions)

    def close(self) -> None:
        self._failure = SceneError("This player is closed.")
        self.launcher.close()
