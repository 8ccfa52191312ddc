"""Vector envs for the behaviors that learn in a Unity player."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..scene import ConcatScene, Parameters, Remote, has_ranges
from ..step import Floats, Step
from .agents import asynchronous_error
from .player import Player
from .session import PlayerSettings


class BehaviorScene(Remote):
    """Vector env for one behavior of a player.

    Several may share a player. While it is another one's turn, the steps have no requests.
    """

    backend = "Unity"

    def __init__(self, player: Player, name: str) -> None:
        self.player = player
        self.name = name
        self.asynchronous = player.settings.asynchronous
        self.statistics = player.settings.statistics
        self._slots = player.slots[name]
        self._is_configured = False
        self.adopt(self._slots.spec)
        self.resize(self.needed_agents)
        self._slots.steps.clear()
        player.new_learners.remove(name)

    @property
    def needed_agents(self) -> int:
        return self._slots.needed

    def resize(self, num_agents: int) -> None:
        self._slots.resize(num_agents)
        self.num_agents = num_agents

    def reset(self, seed: int | None = None) -> Floats:
        player, slots, is_training = self.player, self._slots, self.player.settings.is_training
        is_fresh = slots.is_fresh and not self._is_configured
        takes_seed = player.launcher.executable and not is_training
        if seed is not None and takes_seed and not (is_fresh and seed == player.seed):
            player.check_open()
            player.seed = seed
            player.launch()
        elif not is_fresh:
            player.reset()
        # A resumed run resets twice before its first step, which must not disturb the other learners.
        self._is_configured, slots.is_fresh = False, is_training
        if slots.is_overfull and not self.asynchronous:
            raise asynchronous_error(slots)
        slots.steps.clear()
        return slots.index.step.obs

    def with_requests(self, step: Step) -> Step:
        return step.with_requests_of(self._slots.index.step)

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
        is_synchronous = self._slots.index.is_synchronous or (step.broken and not step.waiting.any())
        if not (self.asynchronous or is_synchronous):
            raise asynchronous_error(self._slots)
        # API-4 takes newly sampled parameters only with a reset, so reset when all episodes end.
        resamples = player.session.samples_at_reset and has_ranges(player.settings.reset_parameters)
        if resamples and step.done.all():
            return step if step.broken else self.with_requests(step._replace(obs=self.reset()))
        return step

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
        super().__init__(player, player.new_learners[0])


class Players:
    """The players of a run, and a scene over all of them for each behavior that has appeared in any."""

    def __init__(self, players: Sequence[Player]) -> None:
        self.players = players
        self.scenes: dict[str, Remote] = {}

    def has_new(self) -> bool:
        """Return whether a behavior has appeared that ``take_new`` has not returned."""
        return any(player.new_learners for player in self.players)

    def take_new(self) -> list[str]:
        """Add the scenes of the behaviors that have appeared, and return their names."""
        specs = {name: player.slots[name].spec for player in self.players for name in player.new_learners}
        for name, spec in specs.items():
            for player in self.players:
                if name not in player.slots:
                    player.add_learner(name, spec, size=0)
            parts = [BehaviorScene(player, name) for player in self.players]
            self.scenes[name] = ConcatScene(parts) if len(parts) > 1 else parts[0]
        return sorted(specs)

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            for player in self.players:
                closing.callback(player.close)
