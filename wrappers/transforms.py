"""Wrappers that change a scene's steps: time limit, frame stack, curriculum and others."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .scene import Parameters, Scene
from .spec import AgentSpec
from .state import Stateful
from .step import Flags, Floats, Image, State, Step

log = logging.getLogger("sb3_control")

MAX_PAUSE_FACTOR = 20
"""Longest wait of a fast agent for slower ones, as a multiple of the time limit."""


class SceneWrapper(Stateful, Scene):
    """Base class of scenes that wrap another. It forwards everything to ``scene``.

    A subclass overrides ``_apply`` to change every step, the first included, or else ``begin`` and ``step``.
    One with a state of its own lists that in ``state_fields``, together with ``"scene"``.
    """

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.num_agents = scene.num_agents
        self.backend = scene.backend
        self.observation_space = scene.observation_space
        self.action_space = scene.action_space
        self.is_asynchronous = scene.is_asynchronous
        self.steps_per_second = scene.steps_per_second

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "scene":
            raise AttributeError(name)
        return getattr(self.scene, name)

    @cached_property
    def agent_spec(self) -> AgentSpec:
        spaces = self.observation_space, self.action_space
        unchanged = spaces == (self.scene.observation_space, self.scene.action_space)
        return self.scene.agent_spec if unchanged else AgentSpec(*spaces)

    def reset(self, seed: int | None = None) -> Floats:
        return self.begin(seed).obs

    def begin(self, seed: int | None = None, agents: Flags | None = None) -> Step:
        return self._apply(self.scene.begin(seed, agents))

    def step(self, actions: Floats) -> Step:
        return self._apply(self.scene.step(actions))

    def _apply(self, step: Step) -> Step:
        return step

    def with_requests(self, step: Step) -> Step:
        return self.scene.with_requests(step)

    @property
    def needed_agents(self) -> int:
        return self.scene.needed_agents

    def resize(self, num_agents: int) -> None:
        self.scene.resize(num_agents)
        self.num_agents = num_agents
        super().resize(num_agents)

    def configure(self, parameters: Parameters) -> None:
        self.scene.configure(parameters)

    def get_state(self) -> State | None:  # type: ignore[override]
        if not self.state_fields:
            return self.scene.get_state()
        state = super().get_state()
        return state if state["scene"] else None

    def set_state(self, state: State) -> None:
        return super().set_state(state) if self.state_fields else self.scene.set_state(state)

    def render(self) -> Image:
        return self.scene.render()

    def owners(self, attribute: str) -> Sequence[object]:
        return super().owners(attribute) if attribute in dir(self) else self.scene.owners(attribute)

    def gym_wrappers(self) -> list[Sequence[object]]:
        return self.scene.gym_wrappers()

    def close(self) -> None:
        self.scene.close()


def layers(scene: Scene) -> Iterator[Scene]:
    """Yield ``scene`` and every scene that it wraps, outermost first."""
    yield scene
    if isinstance(scene, SceneWrapper):
        yield from layers(scene.scene)


class FiniteGuard(Stateful):
    """Guard that replaces non-finite observations with the last finite ones, and such rewards with 0."""

    state_fields = ("count", "last_obs", "stale")
    agent_fields = dict.fromkeys(("last_obs", "stale"), 0)

    def __init__(self, num_agents: int, observation_size: int) -> None:
        self.count = 0
        self.last_obs: Floats = np.zeros((num_agents, observation_size), np.float32)
        self.stale: Flags = np.zeros(num_agents, bool)
        """Agents whose latest observation is a placeholder, which makes their next transition invalid."""

    def start(self, step: Step) -> Step:
        """Return the step of a reset, with finite observations."""
        self.stale = ~_finite_rows(step.obs)
        self.last_obs = np.where(self.stale[:, None], self.last_obs, step.obs)
        self._count_and_warn(self.stale)
        return step._replace(obs=self.last_obs)

    def check(self, step: Step) -> Step:
        """Return the step with finite values, and with ``void`` set for the invalid transitions."""
        all_finite = _is_finite(step.obs) and _is_finite(step.reward) and _is_finite(step.final_obs)
        if all_finite and not np.count_nonzero(self.stale | step.void):
            self.last_obs = step.obs
            return step
        bad_obs, good_reward = ~_finite_rows(step.obs), np.isfinite(step.reward)
        bad_transition = ~good_reward | ~_finite_rows(step.final_obs)
        self._count_and_warn(bad_transition | bad_obs)
        invalid = bad_transition | self.stale | step.void
        step = step._replace(
            obs=np.where(bad_obs[:, None], self.last_obs, step.obs),
            final_obs=np.where(invalid[:, None], self.last_obs, step.final_obs),
            reward=np.where(good_reward, step.reward, 0.0),
            void=invalid,
        )
        self.last_obs = step.obs
        self.stale = bad_obs
        return step

    def _count_and_warn(self, agents: Flags) -> None:
        before = self.count
        self.count += int(agents.sum())
        # Warning only at each doubling keeps the log short.
        if self.count.bit_length() > before.bit_length():
            log.warning(
                "Agent %d sent a non-finite value; "
                "its step is not learned from, nor its episode scored (%d so far).",
                agents.argmax(),
                self.count,
            )


def _is_finite(values: Floats) -> bool:
    return bool(np.count_nonzero(np.isfinite(values)) == values.size)  # Faster than all().


def _finite_rows(values: Floats) -> Flags:
    return np.asarray(np.isfinite(values).all(axis=1))


class TimeLimit(SceneWrapper):
    """Truncate each agent's episode after ``max_steps`` of its own steps.

    A Unity player can only reset all its agents at once, so a fast agent would interrupt every episode of a
    slow one. An agent that reaches the limit is therefore paused, and shown as an empty slot, until the
    slower agents have each completed an episode. Where all agents act at every step, none is ever paused.
    """

    state_fields = ("scene", "_ages")
    agent_fields = dict.fromkeys(("_ages", "_paused", "_has_finished", "_is_slow"), 0)

    def __init__(self, scene: Scene, max_steps: int) -> None:
        super().__init__(scene)
        self.max_steps = max_steps
        self._ages = np.zeros(scene.num_agents, np.int64)
        self._paused = np.zeros(scene.num_agents, bool)
        self._has_finished = np.zeros(scene.num_agents, bool)
        self._is_slow = np.zeros(scene.num_agents, bool)
        self._pause_steps = 0

    def begin(self, seed: int | None = None, agents: Flags | None = None) -> Step:
        step = self.scene.begin(seed, agents)
        for values in (self._ages, self._paused, self._has_finished, self._is_slow):
            values[step.cut] = 0
        return self._hide_paused(step)

    def step(self, actions: Floats) -> Step:
        step = self.scene.step(actions)
        self._is_slow |= step.idle
        if self._paused.any():
            step = self._discard_paused(step)
        self._ages = np.where(step.done, 0, self._ages + ~step.idle)
        overdue = self._ages >= self.max_steps
        self._has_finished |= step.done | overdue
        due = overdue | self._paused
        if not due.any():
            self._pause_steps = 0
            return step

        self._pause_steps += 1
        awaited = self._is_slow & ~self._has_finished & ~step.vacant
        if not awaited.any() or self._pause_steps >= MAX_PAUSE_FACTOR * self.max_steps:
            return self._truncate(step, due)
        self._paused = due
        self._ages[overdue] = 0
        return self._hide_paused(step._replace(truncated=step.truncated | overdue))

    def _truncate(self, step: Step, agents: Flags) -> Step:
        """Reset these agents. A player resets all the others too, whose episodes count as interrupted."""
        first = self.begin(agents=agents)
        ended = first.cut & ~step.vacant
        interrupted = ended & ~agents & ~step.done
        return step.with_requests_of(first)._replace(
            obs=first.obs,
            truncated=step.truncated | (ended & ~step.terminated),
            cut=step.cut | interrupted if interrupted.any() else step.cut,
        )

    def _hide_paused(self, step: Step) -> Step:
        if not self._paused.any():
            return step
        return step._replace(waiting=step.waiting | self._paused, vacant=step.vacant | self._paused)

    def _discard_paused(self, step: Step) -> Step:
        """Discard the paused agents' transitions. One whose episode ends in the player is paused no more."""
        paused = self._paused
        self._paused = paused & ~step.done
        return self._hide_paused(step)._replace(
            reward=np.where(paused, 0.0, step.reward),
            terminated=step.terminated & ~paused,
            truncated=step.truncated & ~paused,
            idle=step.idle | paused,
        )


class FrameStack(SceneWrapper):
    """Stack the last ``frames`` observations, oldest first, padded with zeros at the start of an episode.

    SB3's ``VecFrameStack`` and Unity's stacked vectors have the same order and padding.
    """

    state_fields = ("scene", "_stacks")
    agent_fields = dict.fromkeys(("_stacks",), 0)

    def __init__(self, scene: Scene, frames: int) -> None:
        super().__init__(scene)
        self.adopt(scene.agent_spec.stacked(scene.agent_spec.frames * frames))
        self._stacks: Floats = np.zeros((scene.num_agents, *self.observation_space.shape), np.float32)

    @staticmethod
    def push_frame(stacks: Floats, obs: Floats, is_first: Flags | None = None) -> Floats:
        """Return new stacks with ``obs`` appended. Older frames are zeroed where ``is_first`` is set."""
        older = stacks[:, obs.shape[1] :]
        return np.hstack([older if is_first is None else np.where(is_first[:, None], 0, older), obs])

    def begin(self, seed: int | None = None, agents: Flags | None = None) -> Step:
        step = self.scene.begin(seed, agents)
        stacks = self.push_frame(self._stacks, step.obs, step.cut)
        self._stacks = np.where(step.cut[:, None], stacks, self._stacks)
        obs = self._stacks.copy()
        return step._replace(obs=obs, final_obs=obs)

    def step(self, actions: Floats) -> Step:
        step = super().step(actions)
        final_obs = self.push_frame(self._stacks, step.final_obs)
        # An agent that needs an action without having completed a transition has just begun an episode.
        stacks = self.push_frame(self._stacks, step.obs, step.done | step.idle)
        self._stacks = np.where(step.waiting[:, None], self._stacks, stacks)
        return step._replace(obs=self._stacks.copy(), final_obs=final_obs)


class ReorderObservation(SceneWrapper):
    """Rearrange observations into the layout of the spec ``target``."""

    def __init__(self, scene: Scene, target: AgentSpec) -> None:
        super().__init__(scene)
        own = scene.agent_spec
        self._columns = own.columns_for(target)
        self.agent_spec = AgentSpec(target.observed, own.acted, own.frames, masked=own.masked)

    def _apply(self, step: Step) -> Step:
        obs, final_obs = (batch.take(self._columns, axis=1) for batch in (step.obs, step.final_obs))
        return step._replace(obs=obs, final_obs=final_obs)


def match_layout(scene: Scene, target: AgentSpec) -> Scene:
    """Return ``scene``, wrapped if necessary so that its observations have the layout of ``target``."""
    if scene.agent_spec.frame_size != target.frame_size:  # No order would fit.
        return scene
    columns = scene.agent_spec.columns_for(target)
    return scene if np.array_equal(columns, np.arange(len(columns))) else ReorderObservation(scene, target)


class CurriculumStages(SceneWrapper):
    """Switch the env's parameters between the stages of a curriculum.

    Set ``wanted`` to change the stage. The next step then interrupts all episodes, so none spans two stages.

    :param stage: the index of the parameters that ``scene`` currently has
    """

    state_fields = ("scene", "stage")

    def __init__(self, scene: Scene, stages: Sequence[Parameters], stage: int = 0) -> None:
        super().__init__(scene)
        self.stages = stages
        self.stage = self.wanted = stage

    def step(self, actions: Floats) -> Step:
        if self.stage == self.wanted:
            return super().step(actions)
        self.stage = self.wanted
        self.configure(self.stages[self.stage])
        first = self.begin()
        return Step.from_restart(first.obs).with_requests_of(first)

    def set_state(self, state: State) -> None:
        self.configure(self.stages[state["stage"]])
        super().set_state(state)


class TakeTurns(SceneWrapper):
    """Let several learners share one player: a step blocks until it has data for this learner.

    :param pause: lets the other learners run; it returns True if the run is stopping, which ends the wait
    """

    def __init__(self, scene: Scene, pause: Callable[[], bool]) -> None:
        super().__init__(scene)
        self._pause = pause

    def step(self, actions: Floats) -> Step:
        while True:
            is_stopping = self._pause()
            step = self.scene.step(actions)  # Ignored after the first round, as no agent needs an action.
            is_empty = step.waiting.all() and step.idle.all() and not step.done.any()
            if is_stopping or not is_empty or self.needed_agents > self.num_agents:
                return step


def raw_view(scene: Scene) -> Any:
    """Return the ``RawView`` beneath the user's wrappers.

    Return None if there are no wrappers, or if the env's original spaces cannot be flattened.
    """
    for layer in layers(scene):
        if view := getattr(type(layer), "raw_view", None):
            return view(layer)
    return None
