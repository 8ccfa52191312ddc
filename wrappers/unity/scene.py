"""Each behaviour that learns in a Unity player is a scene."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from ..scene import Parameters, Remote, Statistics, has_ranges
from ..step import Floats, Step
from .agents import PolicyAssignment, no_such_behavior, out_of_step
from .player import Launcher, Player
from .session import PlayerSettings


class BehaviorScene(Remote):
    """Several of these may share a player. One whose turn it is not gives steps in which nobody asks."""

    backend = "Unity"

    def __init__(self, player: Player, name: str, asynchronous: bool) -> None:
        self.player = player
        self.name = name
        self.asynchronous = asynchronous
        self.statistics = player.settings.statistics
        self._seat = player.slots[name]
        self._is_shared = len(player.slots) > 1
        self._is_configured = False
        self.num_agents = self._seat.roster.size
        self.adopt(self._seat.spec)
        self._seat.steps.clear()

    def reset(self, seed: int | None = None) -> Floats:
        player, seat = self.player, self._seat
        is_fresh = seat.is_fresh and not self._is_configured
        takes_seed = seed is not None and player.launcher.executable and not self._is_shared
        if seed is not None and takes_seed and not (is_fresh and seed == player.seed):
            player.check_open()
            player.seed = seed
            player.launch()
        elif not is_fresh:
            player.reset()
        self._is_configured = seat.is_fresh = False
        seat.steps.clear()
        return seat.roster.obs

    def with_requests(self, step: Step) -> Step:
        now = self._seat.roster.step
        return step._replace(waiting=now.waiting, vacant=now.vacant, masks=now.masks)

    def check(self, parameters: Parameters) -> None:
        """Refuse now what ``configure`` would refuse later."""
        self.player.session.check(replace(self.player.settings, reset_parameters=parameters))

    def configure(self, parameters: Parameters) -> None:
        self.player.configure(parameters)
        self._is_configured = True

    def step_async(self, actions: Floats) -> None:
        self.player.answer(self.name, self._clip(actions))

    def collect(self) -> Step | None:
        player = self.player
        step = player.poll(self.name)
        if step is None:
            return None
        roster = self._seat.roster
        if not (self.asynchronous or roster.in_step or (step.broken and not step.waiting.any())):
            raise out_of_step(roster)
        if roster.outside:
            player.session.warn_once(
                f"More agents live than the scene's {roster.size} rows hold. The others act by the policy, "
                f"but are neither learnt from nor scored. env.num_agents={2 * roster.size} makes more room."
            )
        if player.session.draws_at_reset and has_ranges(player.settings.reset_parameters) and step.done.all():
            return step if step.broken else self.with_requests(step._replace(obs=self.reset()))
        return step

    @property
    def living(self) -> int:
        """This counts the agents that are known to live at present."""
        return self._seat.roster.living

    def close(self) -> None:
        self.player.leave(self.name)


class UnityScene(BehaviorScene):
    """This opens a player for its one behaviour, or for the one named. The keywords are ``open_player``'s."""

    def __init__(self, executable: str | Path | None, *, asynchronous: bool = False, **options: Any) -> None:
        player = open_player(executable, asynchronous=asynchronous, **options)
        if len(player.slots) > 1:
            player.close()
            raise no_such_behavior(player.session.names, None)
        super().__init__(player, next(iter(player.slots)), asynchronous)


def open_player(
    executable: str | Path | None,
    *,
    protocol: str = "auto",
    behavior: str | None = None,
    seed: int = 0,
    reset_parameters: Parameters | None = None,
    headless: bool | Literal["always"] = True,
    time_scale: float | None = None,
    timeout: float = 60.0,
    max_restarts: int = 3,
    port: int | None = None,
    log_file: str | Path | None = None,
    num_areas: int = 1,
    group_reward: bool = True,
    side_channels: Sequence[Callable[[], object]] = (),
    statistics: Statistics | None = None,
    asynchronous: bool = False,
    capacity: Mapping[str, int] | int | None = None,
    assignment: PolicyAssignment | None = None,
    arguments: Sequence[str] = (),
    engine: Mapping[str, int] | None = None,
) -> Player:
    """Start a player, or wait for the Editor if ``executable`` is None.

    Continuous actions are within [-1, 1]. A player takes its seed at launch, so a reset with another seed
    relaunches it.

    :param behavior: the one that learns; None is each that ``cast`` has no helper for
    :param protocol: ``api4``, ``mlagents``, or ``auto`` for whichever the player speaks
    :param headless: True keeps the graphics of a player with cameras, and ``always`` does not
    :param time_scale: a multiple of real time; None is as fast as training allows
    :param timeout: seconds to wait for the player, at launch and at every step
    :param max_restarts: how often a player that dies or stalls is replaced; that step is ``broken``
    :param port: on loopback; None picks a free one, or the Editor's own
    :param log_file: the player's log; None is a temporary file, which is kept after an error
    :param num_areas: the copies that the scene's ``TrainingAreaReplicator`` makes
    :param group_reward: add the reward of an agent's group to its own
    :param side_channels: each makes one of the project's own, at every launch
    :param statistics: takes those that the player sends
    :param apart: the caller heeds ``Step.waiting`` and ``Step.idle``, so agents may decide apart
    :param room: the rows for such agents; None counts them first, in a few steps without actions
    :param cast: says who plays the other agents; by default they get zeros
    :param arguments: end the player's command line
    :param engine: ML-Agents' settings of the window, the quality and the frame rates
    """
    launcher = Launcher(executable, protocol, headless, timeout, port, log_file, arguments)
    settings = PlayerSettings(
        dict(reset_parameters or {}),
        time_scale,
        num_areas,
        group_reward,
        side_channels,
        statistics or Statistics(),
        engine or {},
    )
    count = asynchronous and not isinstance(capacity, int)
    return Player(
        launcher,
        settings,
        assignment or PolicyAssignment(),
        behavior,
        seed,
        max_restarts,
        capacity if asynchronous else None,
        count,
    )
