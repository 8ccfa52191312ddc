"""Vector envs for the behaviors that learn in a Unity player."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..scene import Parameters, Remote, has_ranges
from ..step import Floats, Step
from .agents import asynchronous_error, behavior_error
from .player import Player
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
        return step.with_requests_of(self._slots.index.step)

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
    :param options: fields of ``PlayerSettings``, such as ``seed``, ``headless`` and
        ``reset_parameters``; ``behavior`` is required if the player has several

    Example::

        from sb3_control.wrappers import SceneVecEnv, UnityScene

        with UnityScene("Reacher_Linux", seed=0) as scene:
            env = SceneVecEnv(scene)
            observations = env.reset()
    """

    def __init__(self, executable: str | Path | None, *, asynchronous: bool = False, **options: Any) -> None:
        player = Player(PlayerSettings(executable, asynchronous=asynchronous, **options))
        if len(player.slots) > 1:
            player.close()
            raise behavior_error(player.session.names, None)
        super().__init__(player, next(iter(player.slots)), asynchronous)
