"""These are the options of ``env``, which say what the task is and where it runs."""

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
    keys_of,
    option,
)

FUNCTIONS = "python"
"""This is the Gymnasium namespace of envs that were given as functions.

Such an id holds in one process only.
"""
EngineSetting = Literal["width", "height", "quality_level", "target_frame_rate", "capture_frame_rate"]


_PLAYER = Needs("a Unity player", lambda c: c.env.backend == "Unity")


class Normal(Section):
    mean: Number
    std: NonNegative


Value = Number | Range | Annotated[list[Range], Field(min_length=1)] | Normal


def _parameter(value: Value) -> Parameter:
    return Gaussian(value.mean, value.std) if isinstance(value, Normal) else value


class Lesson(Section):
    """A lesson is a parameter's value, until one behaviour's measure is above the threshold."""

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

    def described(self, parameter: str, number: int) -> str:
        return f"Parameter '{parameter}' is in lesson '{self.name or number}' and has value '{self.value}'."


class Stage(Section):
    """A stage of a curriculum has values or ranges of the task's parameters, and the score that ends it."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Number | Range]

    until: Number | None = None

    @property
    def parameters(self) -> Parameters:
        return self.__pydantic_extra__


class Env(Section):
    name: Text = option("env", Role.TEXT)
    """The task's name in directories and reports."""
    id: Text | None = None
    """Gymnasium id of the task; null for any Unity build."""
    num_agents: Count | None = None
    """Agents that act together, in each player; null is 1, or what it has."""
    solve_score: Number | None = option(None, Role.SOLVE_RULE | Role.TRAINING_ONLY)
    """Solved once the window's mean reaches this."""
    solve_window: Count = option(100, Role.SOLVE_RULE | Role.TRAINING_ONLY)
    """Episodes in that window."""
    recent_lives: Size | None = option(None, Role.TRAINING_ONLY)
    """Lives that choose the best policy; null is max(agents, 10)."""
    max_episode_steps: Count | None = option(None, Role.ENV)
    """Steps of a life at most, in place of Gymnasium's limit."""
    frame_stack: Annotated[Count, Field(le=1000)] = option(1, Role.NETWORK)
    """The policy sees so many last observations."""
    goal_size: Positive | PositiveRange | None = option(None, Role.ENV)
    """Diameter of Reacher's goal, or [low,high]."""
    goal_speed: Number | Range | None = option(None, Role.ENV)
    """Its top speed in degrees per tick, or [low,high]."""
    curriculum: list[Stage] = option([])
    """Stages before the task itself, as [{goal_size:9,until:20}]."""
    kwargs: Tree = option({}, Role.ENV | Role.ARGUMENTS)
    """Arguments of gymnasium.make, as +env.kwargs.g=9.81."""
    wrappers: list[Code] = option([], Role.CODE | Role.ARGUMENTS)
    """Gymnasium wrappers, the first innermost. Scores stay the task's own."""
    action_masks: bool = option(
        True, Needs("a Gymnasium env", lambda c: c.env.action_masks or c.env.backend == "gymnasium")
    )
    """Heed a Gymnasium task's action_masks()."""
    workers: Annotated[Count, Field(le=1024)] = option(1, Role.CONNECTION | Role.TRAINING_ONLY)
    """Processes that step a Gymnasium task's copies."""
    executable: Text | None = option(None, Role.SETUP | Role.TEXT | Role.PATH)
    """A Unity player to run the task in."""
    editor: bool = False
    """Wait for the Unity Editor in place of a player."""
    protocol: Literal["auto", "api4", "mlagents"] = option("auto", Role.PLAYER | Role.CONNECTION)
    """What the player speaks."""
    behavior: Text | None = option(None, Role.PLAYER | Role.ENV | Role.TEXT)
    """The one behaviour or brain that learns; null is all."""
    others: Text | dict[str, Text] | None = option(None, Role.PLAYER | Role.ENV | Role.PATH)
    """Who plays the other behaviours: a run, an ONNX file or random, or {NAME:that}; null sends zeros."""
    reset_parameters: dict[str, Value] = option({}, Role.ENV)
    """The task's own, as +env.reset_parameters.mass=2, [low,high], a list of those, or {mean:2,std:1}."""
    lessons: dict[str, Annotated[list[Lesson], Field(min_length=1)]] = option({}, Role.PLAYER | Role.ENV)
    """A curriculum for each of a player's parameters, as ML-Agents has them."""
    arguments: list[str] = option([], Role.PLAYER | Role.ENV | Role.ARGUMENTS)
    """More words for the player's command line."""
    engine: dict[EngineSetting, Whole] = option({}, Role.PLAYER | Role.SETUP)
    """The player's width, height, quality_level and frame rates."""
    players: Annotated[Count, Field(le=128)] = option(1, Role.PLAYER)
    """Copies of the player, which run as one scene."""
    num_areas: Annotated[Count, Field(le=10_000)] = option(1, Role.PLAYER)
    """Copies that a TrainingAreaReplicator makes."""
    group_reward: bool = option(True, Role.ENV, _PLAYER)
    """Add the reward of an agent's group to its own."""
    side_channels: list[Code] = option([], Role.PLAYER | Role.ENV | Role.SETUP | Role.CODE | Role.ARGUMENTS)
    """The project's own, as SideChannel classes of mlagents_envs."""
    overlap: bool = option(
        True,
        Role.PLAYER | Role.SETUP | Role.TRAINING_ONLY,
        Needs("an off-policy algorithm", lambda c: c.algo.off_policy or not c.env.overlap),
    )
    """Make off-policy updates while the player computes."""
    headless: bool | Literal["always"] = option(
        True,
        Role.PLAYER | Role.CONNECTION,
        Needs("env.executable", lambda c: c.env.executable or not c.env.headless),
    )
    """Run the player without a window; always: even cameras do not draw."""
    time_scale: Positive | None = option(None, Role.PLAYER | Role.SETUP)
    """Multiple of real time; null is fast. API-4 knows 1 and fast."""
    timeout: Positive = option(60.0, Role.CONNECTION, _PLAYER)
    """Seconds to wait for the player."""
    max_restarts: Natural = option(
        3, Role.CONNECTION, Needs("env.executable", lambda c: c.env.executable or not c.env.max_restarts)
    )
    """Restarts of a player that dies or stalls."""
    port: Annotated[Count, Field(le=65535)] | None = option(None, Role.PLAYER | Role.CONNECTION)
    """Loopback port of the first player; null picks free ones."""

    @property
    def builtin(self) -> BuiltinEnv | None:
        """These are the facts of a built-in task, wherever it runs."""
        return BUILTIN_ENVS.get(self.id or "")

    @property
    def own_time_limit(self) -> int | None:
        """This is the task's own limit on a life, if that is known without opening it."""
        spec = gymnasium.registry.get((self.id or "").rpartition(":")[2])
        registered = self.builtin.time_limit if self.builtin else getattr(spec, "max_episode_steps", None)
        given = self.kwargs.get("max_episode_steps")
        return (given if given > 0 else None) if isinstance(given, int) else registered

    @property
    def all_agents(self) -> int:
        """This counts the agents of all players. Until a player has told its own number, it is a guess."""
        return (self.num_agents or 1) * self.players

    @property
    def stages(self) -> list[Parameters]:
        """Each stage's parameters; the last are the task's own. One that only stages set keeps its value."""
        built_in = {name: getattr(self, name) for name in (self.builtin.parameters if self.builtin else ())}
        own = {name: value for name, value in built_in.items() if value is not None}
        own |= {name: _parameter(value) for name, value in self.reset_parameters.items()}
        own |= {name: lessons[-1].parameter for name, lessons in self.lessons.items()}
        so_far: Parameters = {}
        stages: list[Parameters] = []
        for stage in self.curriculum:
            so_far = {**so_far, **stage.parameters}
            stages.append({**so_far, **own, **stage.parameters})
        is_open = self.curriculum and self.curriculum[-1].until is None
        return stages if is_open else [*stages, {**so_far, **own}]

    def in_lessons(self, numbers: Mapping[str, int]) -> "Env":
        """Return the task as it is in these lessons."""
        so_far = {name: lessons[: numbers.get(name, 0) + 1] for name, lessons in self.lessons.items()}
        return self.model_copy(update={"lessons": so_far})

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
        """Return the same task on the built-in simulator."""
        defaults = {
            name: getattr(Env(), name) for name in ("executable", "editor", *keys_of(Env, Role.PLAYER))
        }
        defaults |= {"reset_parameters": {}} if self.backend == "Unity" else {}
        return self.model_copy(update=defaults)
