"""Options of the ``env`` section: which env to use, and where it runs."""

from collections.abc import Mapping
from typing import Annotated, Literal

import gymnasium
from pydantic import ConfigDict, Field

from ..wrappers import BUILTIN_ENVS, BuiltinEnv, Gaussian, Parameter, Parameters
from .fields import (
    Code,
    Count,
    Natural,
    Needs,
    NonNegative,
    Number,
    Positive,
    PositiveRange,
    Range,
    Role,
    Section,
    Size,
    Text,
    Tree,
    Whole,
    get_keys,
    option,
)

FUNCTIONS = "python"
"""Gymnasium namespace of envs that were given as functions. Their ids are valid in one process only."""
EngineSetting = Literal["width", "height", "quality_level", "target_frame_rate", "capture_frame_rate"]


_PLAYER = Needs("a Unity player", lambda c: c.env.backend == "Unity")
_MASKS_NEED = Needs("a Gymnasium env", lambda c: c.env.action_masks or c.env.backend == "gymnasium")
_OVERLAP_NEED = Needs("an off-policy algorithm", lambda c: c.algo.off_policy or not c.env.overlap)
_HEADLESS_NEED = Needs("env.executable", lambda c: c.env.executable or not c.env.headless)


class Normal(Section):
    """Normal distribution from which an env parameter is sampled."""

    mean: Number
    std: NonNegative


Value = Number | Range | Annotated[list[Range], Field(min_length=1)] | Normal


def _parameter(value: Value) -> Parameter:
    return Gaussian(value.mean, value.std) if isinstance(value, Normal) else value


class Lesson(Section):
    """ML-Agents lesson: a parameter's value, until one behavior's measure exceeds the threshold."""

    value: Value
    name: str = ""
    behavior: Text | None = None
    measure: Literal["reward", "env_steps"] = "reward"
    threshold: Number = 0.0
    min_lesson_length: Natural = 0
    signal_smoothing: bool = True
    require_reset: bool = False

    @property
    def parameter(self) -> Parameter:
        return _parameter(self.value)

    def describe(self, parameter: str, number: int) -> str:
        """Return the line that ML-Agents logs for a parameter's current lesson."""
        return f"Parameter '{parameter}' is in lesson '{self.name or number}' and has value '{self.value}'."


class Stage(Section):
    """Curriculum stage: values or ranges of the env's parameters, and the score that ends it."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Number | Range]

    until: Number | None = None

    @property
    def parameters(self) -> Parameters:
        return self.__pydantic_extra__


class Env(Section):
    name: Text = option("env", Role.TEXT)
    """Name of the env in directories and reports."""
    id: Text | None = None
    """Gymnasium id of the env; null for any Unity build."""
    num_agents: Count | None = None
    """Number of agents or parallel envs; null is 1, or as many as the env has. A Unity scene has its own."""
    solve_score: Number | None = option(None, Role.SOLVE_RULE | Role.TRAINING_ONLY)
    """Mean score over env.solve_window episodes at which the env counts as solved."""
    solve_window: Count = option(100, Role.SOLVE_RULE | Role.TRAINING_ONLY)
    """Number of episodes whose mean score is compared with env.solve_score."""
    recent_lives: Size | None = option(None, Role.TRAINING_ONLY)
    """Number of latest agent episodes whose mean return selects the best policy; null is max(agents, 10)."""
    max_episode_steps: Count | None = option(None, Role.ENV)
    """Maximum steps of an agent episode, in place of Gymnasium's time limit."""
    frame_stack: Annotated[Count, Field(le=1000)] = option(1, Role.NETWORK)
    """Number of latest observations that are stacked for the policy."""
    goal_size: Positive | PositiveRange | None = option(None, Role.ENV)
    """Diameter of Reacher's goal, or [low,high]."""
    goal_speed: Number | Range | None = option(None, Role.ENV)
    """Maximum speed of Reacher's goal in degrees per tick, or [low,high]."""
    curriculum: list[Stage] = option([])
    """Curriculum stages that precede the env's own parameters, as [{goal_size:9,until:20}]."""
    kwargs: Tree = option({}, Role.ENV | Role.ARGUMENTS)
    """Arguments of gymnasium.make, as +env.kwargs.g=9.81."""
    wrappers: list[Code] = option([], Role.CODE | Role.ARGUMENTS)
    """Gymnasium wrappers, innermost first. Scores still use the unwrapped env's rewards."""
    action_masks: bool = option(True, _MASKS_NEED)
    """Apply a Gymnasium env's action_masks()."""
    workers: Annotated[Count, Field(le=1024)] = option(1, Role.CONNECTION | Role.TRAINING_ONLY)
    """Number of processes that step the parallel Gymnasium envs."""
    executable: Text | None = option(None, Role.SETUP | Role.TEXT | Role.PATH)
    """Path of the Unity player to run the env in."""
    editor: bool = False
    """Wait for the Unity Editor instead of starting a player."""
    protocol: Literal["auto", "api4", "mlagents"] = option("auto", Role.PLAYER | Role.CONNECTION)
    """Communication protocol of the player."""
    behavior: Text | None = option(None, Role.PLAYER | Role.ENV | Role.TEXT)
    """Name of the only behavior or brain to train; null trains all."""
    others: Text | dict[str, Text] | None = option(None, Role.PLAYER | Role.ENV | Role.PATH)
    """Policy of untrained behaviors: a run, an ONNX file, random, or {NAME:policy}; null sends zeros."""
    reset_parameters: dict[str, Value] = option({}, Role.ENV)
    """Env parameters, as +env.reset_parameters.mass=2, [low,high], a list of ranges, or {mean:2,std:1}."""
    lessons: dict[str, Annotated[list[Lesson], Field(min_length=1)]] = option({}, Role.PLAYER | Role.ENV)
    """ML-Agents curriculum: a list of lessons for each of a player's parameters."""
    arguments: list[str] = option([], Role.PLAYER | Role.ENV | Role.ARGUMENTS)
    """Extra command-line arguments for the player."""
    engine: dict[EngineSetting, Whole] = option({}, Role.PLAYER | Role.SETUP)
    """Settings of the Unity engine."""
    players: Annotated[Count, Field(le=128)] = option(1, Role.PLAYER)
    """Number of player processes, which run as one vector env."""
    num_areas: Annotated[Count, Field(le=10_000)] = option(1, Role.PLAYER)
    """Number of training areas that a TrainingAreaReplicator creates."""
    group_reward: bool = option(True, Role.ENV, _PLAYER)
    """Add the group reward to each agent's own reward."""
    side_channels: list[Code] = option([], Role.PLAYER | Role.ENV | Role.SETUP | Role.CODE | Role.ARGUMENTS)
    """Custom side channels, as SideChannel classes of mlagents_envs."""
    overlap: bool = option(True, Role.PLAYER | Role.SETUP | Role.TRAINING_ONLY, _OVERLAP_NEED)
    """Run off-policy updates while the player computes its step."""
    headless: bool | Literal["always"] = option(True, Role.PLAYER | Role.CONNECTION, _HEADLESS_NEED)
    """Run the player without a window. The value "always" keeps graphics off even with cameras."""
    time_scale: Positive | None = option(None, Role.PLAYER | Role.SETUP)
    """Simulation speed as a multiple of real time; null is fast. API-4 supports only 1 and fast."""
    timeout: Positive = option(60.0, Role.CONNECTION, _PLAYER)
    """Seconds to wait for the player."""
    max_restarts: Natural = option(
        3, Role.CONNECTION, Needs("env.executable", lambda c: c.env.executable or not c.env.max_restarts)
    )
    """Maximum number of restarts of a player that crashes or hangs."""
    port: Annotated[Count, Field(le=65535)] | None = option(None, Role.PLAYER | Role.CONNECTION)
    """Loopback port of the first player; null picks free ones."""

    @property
    def builtin(self) -> BuiltinEnv | None:
        """Description of the built-in env with this id, whether it runs in our simulator or in a player."""
        return BUILTIN_ENVS.get(self.id or "")

    @property
    def own_time_limit(self) -> int | None:
        """The env's own limit on an episode's steps, if it is known without creating the env."""
        spec = gymnasium.registry.get((self.id or "").rpartition(":")[2])
        registered = self.builtin.time_limit if self.builtin else getattr(spec, "max_episode_steps", None)
        limit = self.kwargs.get("max_episode_steps")
        return (limit if limit > 0 else None) if isinstance(limit, int) else registered

    @property
    def all_agents(self) -> int:
        """Number of agents over all players. It is a guess until a player has reported its own number."""
        return (self.num_agents or 1) * self.players

    @property
    def stages(self) -> list[Parameters]:
        """Parameters of each curriculum stage, ending with the env's own.

        A parameter that only stages set keeps its latest value. If the last stage has no ``until``, it never
        ends, and the env's own parameters do not follow it.
        """
        built_in = {name: getattr(self, name) for name in (self.builtin.parameters if self.builtin else ())}
        own = {name: value for name, value in built_in.items() if value is not None}
        own |= {name: _parameter(value) for name, value in self.reset_parameters.items()}
        own |= {name: lessons[-1].parameter for name, lessons in self.lessons.items()}
        carried: Parameters = {}
        stages: list[Parameters] = []
        for stage in self.curriculum:
            carried = {**carried, **stage.parameters}
            stages.append({**carried, **own, **stage.parameters})
        is_endless = self.curriculum and self.curriculum[-1].until is None
        return stages if is_endless else [*stages, {**carried, **own}]

    def in_lessons(self, numbers: Mapping[str, int]) -> "Env":
        """Return a copy in which each parameter's lessons end with the one at the given index."""
        reached = {name: lessons[: numbers.get(name, 0) + 1] for name, lessons in self.lessons.items()}
        return self.model_copy(update={"lessons": reached})

    @property
    def has_features(self) -> bool:
        return self.builtin is not None and self.builtin.has_features

    @property
    def is_function(self) -> bool:
        return (self.id or "").startswith(f"{FUNCTIONS}/")

    @property
    def backend(self) -> str:
        if self.executable or self.editor:
            return "Unity"
        return "built-in" if self.builtin else "gymnasium"

    def without_player(self) -> "Env":
        """Return the same env on the built-in simulator."""
        names = ("executable", "editor", *get_keys(Env, Role.PLAYER))
        defaults = {name: getattr(Env(), name) for name in names}
        defaults |= {"reset_parameters": {}} if self.backend == "Unity" else {}
        return self.model_copy(update=defaults)
