"""Launching of a Unity player, and routing of its agents to learners and fixed policies."""

import contextlib
import logging
import math
import shutil
import tempfile
import time
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import EditorStopped, PlayerLost, PlayerQuit, SceneError
from ..scene import Parameters
from ..spec import AgentSpec, get_base_name
from ..step import Array, Step, replace_masked_actions
from . import agents
from .agents import BehaviorSlots, Decisions, get_team, match_learner
from .api4 import Api4Session
from .executable import find_executable
from .mlagents import MlagentsSession
from .process import HEADLESS, HIDDEN, SERVICES, Channel, start_player
from .session import PlayerSettings, Session, malformed_error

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
            print(f"Waiting for the Unity Editor on port {channel.port}: press Play.", flush=True)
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
        self.new_learners: list[str] = []
        """Learners that have appeared, and have no scene yet."""
        self.restarts = 0
        self._max_restarts = settings.max_restarts if self.launcher.executable else 0
        self._learners: dict[str, str | None] = {}
        """Learner of each full behavior name so far, or None if it does not learn."""
        self._actions: dict[str, Array] = {}
        self._unanswered: list[BehaviorSlots] = []
        """Slots of learners that have left without answering their latest decisions."""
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
            self._reset()
            self._enable_cameras()
        except PlayerLost as error:
            self._failure = SceneError("This player is closed.")
            raise self.launcher.handle_failure(error) from error
        except BaseException:
            self.launcher.stop()
            raise

    def _enable_cameras(self) -> None:
        """Relaunch with graphics if a new learner has a camera, which only its first observation shows."""
        names = [name for name in self.session.latest if self._learners[name] in self.new_learners]
        if any(map(self.session.needs_graphics, names)) and self.launcher.enable_graphics():
            self.launch()

    def _match_learner(self, name: str) -> str | None:
        """Return the learner that a full name belongs to, or None if it should not learn."""
        fixed = self.assignment.fixed_policies
        is_fixed = self.settings.behavior is None and (name in fixed or get_base_name(name) in fixed)
        return None if is_fixed else match_learner(name, self.settings.behavior)

    def _register(self, name: str) -> None:
        """Register a full name at its first report. The first team of a learner gives it its slots."""
        assignment, settings = self.assignment, self.settings
        self._learners[name] = learner = self._match_learner(name)
        if learner is None:
            return
        assignment.teams[learner] = sorted({*assignment.teams.get(learner, ()), get_team(name)})
        if assignment.plays_itself(learner) and assignment.learning_team is None:
            assignment.learning_team = get_team(name)
        if self.slots and learner not in self.slots and not (settings.is_training and settings.asynchronous):
            error = agents.behavior_error(
                {*self.slots, *filter(None, map(self._match_learner, self.session.names))}, None
            )
            hint = " They learn together only with env=unity, one of our algorithms and no env.wrappers."
            raise SceneError(f"{error}{hint if settings.is_training else ''}")
        if learner not in self.slots and learner not in assignment.fallbacks:
            self.add_learner(
                learner, self.session.spec(name), max(len(self.session.latest[name].requesting), 1)
            )
        if learner in self.slots and self.slots[learner].spec != self.session.spec(name):
            raise SceneError(f"The teams of {learner} differ in their sensors or actions. Set env.behavior.")

    def add_learner(self, learner: str, spec: AgentSpec, size: int) -> None:
        self.slots[learner] = BehaviorSlots(spec, size)
        self.new_learners.append(learner)

    def _check_deadline(self) -> None:
        """Start the timeout for the next decision if it is not running, and raise if it has expired."""
        timeout = self.session.channel.timeout
        self._deadline = min(self._deadline, time.monotonic() + timeout)
        if time.monotonic() > self._deadline:
            raise PlayerLost(f"No agent asked for a decision for {timeout:g} s (env.timeout).")

    def _reset(self) -> None:
        """Reset the Unity scene, and run it until some learner's agents request a decision."""
        session, assignment = self.session, self.assignment
        if self._is_stepping:  # Discard the reply to the actions that another learner has sent.
            session.receive()
        self._resets = assignment.resets
        self._deadline = math.inf
        for policy in filter(None, map(assignment.fixed_policy_for, self._learners)):
            policy.forget(self)
        session.send_reset()
        session.receive()
        waited = 0
        while not (decisions := self._dispatch()):
            waited += 1
            has_seen_all = waited > MAX_WAIT_EXCHANGES or session.knows_all_behaviors
            if (
                has_seen_all
                and session.names
                and not (self.slots or any(map(self._match_learner, session.names)))
            ):
                raise agents.behavior_error(session.names, self.settings.behavior)
            self._send()
            session.receive()
        self._is_stepping = False
        for learner, slots in self.slots.items():
            slots.reset(decisions.get(learner, {}))

    def reset(self) -> None:
        self.check_open()
        try:
            self._reset()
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
        self._actions, self._unanswered = {}, []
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
        """Return the learner that currently controls a full name."""
        if name not in self._learners:
            self._register(name)
        learner = self._learners[name]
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
        if slots.steps or slots.is_overfull or not slots.pending:
            return
        # Reorder the actions from slot order to the order of the requests.
        ordered = actions.reshape(len(actions), -1)[slots.index.slots]
        if slots.decisions and slots.decisions.allowed is not None:
            allowed = replace_masked_actions(ordered, slots.decisions.allowed, slots.spec.branches)
            if (allowed != ordered).any():
                self.session.warn_once("The policy picks masked actions. The first allowed ones go instead.")
            ordered = allowed
        slots.is_fresh = False
        self._actions |= slots.split_by_team(ordered)
        self._send_if_answered()

    def _send_if_answered(self) -> None:
        if not (self._is_stepping or any(slots.pending for slots in self.slots.values())):
            self._send()

    def _send(self) -> None:
        self._check_deadline()
        for slots in self._unanswered:
            assert slots.decisions
            self._actions |= slots.split_by_team(self._act_fixed(next(iter(slots.pending)), slots.decisions))
        self.session.send_actions(self._actions)
        self._is_stepping = True

    def poll(self, learner: str) -> Step | None:
        """Wait for one exchange. Return the learner's next step, or None if that needs more exchanges.

        While the player waits for another learner or for slots, the step has no transitions or requests.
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
        known = len(self.new_learners)
        self._is_stepping = False
        self.session.receive()
        for learner, decisions in self._dispatch().items():
            self.slots[learner].advance(decisions)
        if len(self.new_learners) > known:
            self._enable_cameras()
        self._send_if_answered()

    def wait_for_learner(self) -> None:
        """Run the player, none of whose learners is left, until a new one appears."""
        while not self.new_learners:
            self._send_if_answered()
            self._receive()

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
        reason = f" Gave up, since env.max_restarts={self.restarts}." if self.launcher.executable else ""
        self._failure = PlayerLost(f"{error}{reason}")
        if is_stopped:
            self._failure = EditorStopped("The Editor has left Play mode.")
        raise self._failure

    def check_open(self) -> None:
        if self._failure:
            raise self._failure

    def leave(self, learner: str) -> None:
        """Hand the agents of a learner to its fixed policy. Outside training, that closes the player."""
        slots = self.slots.pop(learner, None)
        if not self.settings.is_training:
            self.close()
        elif slots and slots.decisions and slots.pending and not self._failure:
            # The fixed policy acts only if the player goes on, which it does not at the end of a run.
            self._unanswered.append(slots)

    def close(self) -> None:
        self._failure = SceneError("This player is closed.")
        self.launcher.close()
