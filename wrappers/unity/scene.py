"""Vector envs for the behaviors that learn in a Unity player."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from ..scene import Parameters, Remote, Statistics, has_ranges
from ..step import Floats, Step
from .agents import PolicyAssignment, asynchronous_error, behavior_error
from .player import Launcher, Player
from .session import PlayerSettings


class BehaviorScene(Remote):
    """Vector env for one behavior of a player.

    Several may share a player. While it is another one's turn, the steps have no requests.
    """

    backend = "Unity"

    def __init__(self, player: Player, name: str, asynchronous: bool) -> None:
        self.player = player
        self.name = name
        self.asynchronous = asynchronous
        self.statistics = player.settings.statistics
        self._slots = player.slots[name]
        self._is_shared = len(player.slots) > 1
        self._is_configured = False
        self.num_agents = self._slots.index.size
        self.adopt(self._slots.spec)
        self._slots.steps.clear()

    def reset(self, seed: int | None = None) -> Floats:
        player, slots = self.player, self._slots
        is_fresh = slots.is_fresh and not self._is_configured
        takes_seed = seed is not None and player.launcher.executable and not self._is_shared
        if seed is not None and takes_seed and not (is_fresh and seed == player.seed):
            player.check_open()
            player.seed = seed
            player.launch()
        elif not is_fresh:
            player.reset()
        self._is_configured = slots.is_fresh = False
        slots.steps.clear()
        return slots.index.obs

    def with_requests(self, step: Step) -> Step:
        now = self._slots.index.step
        return step._replace(waiting=now.waiting, vacant=now.vacant, masks=now.masks)

    def check(self, parameters: Parameters) -> None:
        """Raise now for parameters that ``configure`` would reject later."""
        self.player.session.check(replace(self.player.settings, reset_parameters=parameters))

    def configure(self, parameters: Parameters) -> None:
        self.player.configure(parameters)
        self._is_configured = True

    def step_async(self, actions: Floats) -> None:
        self.player.submit_actions(self.name, self._clip(actions))

    def collect(self) -> Step | None:
        player = self.player
        step = player.poll(self.name)
        if step is None:
            return None
        index = self._slots.index
        if not (self.asynchronous or index.is_synchronous or (step.broken and not step.waiting.any())):
            raise asynchronous_error(index)
        if index.overflow:
            player.session.warn_once(
                f"There are more agents than the scene's {index.size} slots. The others act by the policy, "
                f"but are neither learned from nor scored. env.num_agents={2 * index.size} adds slots."
            )
        # API-4 takes newly sampled parameters only with a reset, so reset when all episodes end.
        resamples = player.session.samples_at_reset and has_ranges(player.settings.reset_parameters)
        if resamples and step.done.all():
            return step if step.broken else self.with_requests(step._replace(obs=self.reset()))
        return step

    @property
    def living(self) -> int:
        """Number of agents that are known to be in an episode."""
        return self._slots.index.num_active

    def close(self) -> None:
        self.player.leave(self.name)


class UnityScene(BehaviorScene):
    """Vector env of the agents of one behavior in a Unity player.

    Continuous actions are within [-1, 1]. A player takes its seed at launch, so a reset with another seed
    relaunches it.

    :param executable: path of the build; None waits for the Unity Editor
    :param asynchronous: allow agents to act asynchronously; the caller must then handle ``Step.waiting``
        and ``Step.idle``
    :param options: keyword arguments of ``open_player``, such as ``seed``, ``headless`` and
        ``reset_parameters``; ``behavior`` is required if the player has several

    Example::

        from sb3_control.wrappers import SceneVecEnv, UnityScene

        with UnityScene("Reacher_Linux", seed=0) as scene:
            env = SceneVecEnv(scene)
            observations = env.reset()
    """

    def __init__(self, executable: str | Path | None, *, asynchronous: bool = False, **options: Any) -> None:
        player = open_player(executable, asynchronous=asynchronous, **options)
        if len(player.slots) > 1:
            player.close()
            raise behavior_error(player.session.names, None)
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

    :param protocol: ``api4``, ``mlagents``, or ``auto`` for whichever the player speaks
    :param behavior: the behavior that learns; None means each that has no fixed policy in ``assignment``
    :param seed: sent at launch, so a reset with another seed relaunches the player
    :param reset_parameters: environment parameters, as values or as distributions to sample
    :param headless: True turns graphics off unless the player has cameras; ``always`` does so regardless
    :param time_scale: multiple of real time; None is as fast as training allows
    :param timeout: seconds to wait for the player, at launch and at every step
    :param max_restarts: how often a player that crashes or stalls is replaced; that step is ``broken``
    :param port: loopback port; None picks a free one, or the Editor's default
    :param log_file: the player's log; None uses a temporary file, which is kept after an error
    :param num_areas: number of areas that the Unity scene's ``TrainingAreaReplicator`` creates
    :param group_reward: add the reward of an agent's group to its own
    :param side_channels: factories for the project's custom side channels, called at every launch
    :param statistics: collector for the statistics that the player sends
    :param asynchronous: allow agents to act asynchronously; the caller must then handle ``Step.waiting``
        and ``Step.idle``
    :param capacity: slots for asynchronous agents; None counts the agents first, in steps with zero actions
    :param assignment: policies for the other agents; by default they get zero actions
    :param arguments: appended to the player's command line
    :param engine: ML-Agents' settings for the window, the quality and the frame rates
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
    capacity = capacity if asynchronous else None
    assignment = assignment or PolicyAssignment()
    return Player(launcher, settings, assignment, behavior, seed, max_restarts, capacity, count)
