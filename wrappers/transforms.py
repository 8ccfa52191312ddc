"""This transform lets the learners that share players take turns."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .scene import Parameters, Scene
from .spec import AgentSpec
from .step import Flags, Floats, Image, State, Step

log = logging.getLogger("sb3_control")


# MERGED: This module holds the base of every scene that wraps another.


class SceneWrapper(Scene):
    """This forwards everything to ``scene``. A subclass overrides what it changes."""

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
        return self.scene.reset(seed)

    def step(self, actions: Floats) -> Step:
        return self.scene.step(actions)

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        return self.scene.restart(agents)

    def with_requests(self, step: Step) -> Step:
        return self.scene.with_requests(step)

    def configure(self, parameters: Parameters) -> None:
        self.scene.configure(parameters)

    def get_state(self) -> State | None:
        return self.scene.get_state()

    def set_state(self, state: State) -> None:
        self.scene.set_state(state)

    def render(self) -> Image:
        return self.scene.render()

    def owners(self, attribute: str) -> Sequence[object]:
        return super().owners(attribute) if attribute in dir(self) else self.scene.owners(attribute)

    def gym_wrappers(self) -> list[Sequence[object]]:
        return self.scene.gym_wrappers()

    def close(self) -> None:
        self.scene.close()


def layers(scene: Scene) -> Iterator[Scene]:
    """Yield ``scene``, and each that it wraps."""
    yield scene
    if isinstance(scene, SceneWrapper):
        yield from layers(scene.scene)


# MERGED: This module keeps non-finite values of a scene away from the learner.


class FiniteGuard:
    """This puts an agent's last finite observation, and a reward of 0, in the place of bad values."""

    def __init__(self, num_agents: int, observation_size: int) -> None:
        self.count = 0
        self.last_obs: Floats = np.zeros((num_agents, observation_size), np.float32)
        self.stale: Flags = np.zeros(num_agents, bool)
        """These are agents whose latest observation is a stand-in, so that their next step is no true
        transition.
        """

    def start(self, step: Step) -> Step:
        """Return a scene's first step, with finite observations."""
        self.stale = ~_finite_rows(step.obs)
        self.last_obs = np.where(self.stale[:, None], self.last_obs, step.obs)
        self._report(self.stale)
        return step._replace(obs=self.last_obs)

    def check(self, step: Step) -> Step:
        """Return a finite step, which is void for the agents that cannot learn from it."""
        all_finite = _is_finite(step.obs) and _is_finite(step.reward) and _is_finite(step.final_obs)
        if all_finite and not np.count_nonzero(self.stale | step.void):
            self.last_obs = step.obs
            return step
        bad_obs, good_reward = ~_finite_rows(step.obs), np.isfinite(step.reward)
        spoilt = ~good_reward | ~_finite_rows(step.final_obs)
        self._report(spoilt | bad_obs)
        void = spoilt | self.stale | step.void
        step = step._replace(
            obs=np.where(bad_obs[:, None], self.last_obs, step.obs),
            final_obs=np.where(void[:, None], self.last_obs, step.final_obs),
            reward=np.where(good_reward, step.reward, 0.0),
            void=void,
        )
        self.last_obs = step.obs
        self.stale = bad_obs
        return step

    def get_state(self) -> State:
        return {"count": self.count, "last_obs": self.last_obs, "stale": self.stale}

    def set_state(self, state: State) -> None:
        self.count = state["count"]
        self.last_obs = state["last_obs"]
        self.stale = state["stale"]

    def _report(self, agents: Flags) -> None:
        before = self.count
        self.count += int(agents.sum())
        # Warning only at each doubling keeps the log short.
        if self.count.bit_length() > before.bit_length():
            log.warning(
                "Agent %d sent a non-finite value; "
                "its step is not learnt from, nor its life scored (%d so far).",
                agents.argmax(),
                self.count,
            )


def _is_finite(values: Floats) -> bool:
    return bool(np.count_nonzero(np.isfinite(values)) == values.size)  # This is quicker than all().


def _finite_rows(values: Floats) -> Flags:
    return np.asarray(np.isfinite(values).all(axis=1))


# MERGED: This transform caps the length of a life.


class TimeLimit(SceneWrapper):
    """This truncates each life of ``scene`` after ``max_steps``."""

    def __init__(self, scene: Scene, max_steps: int) -> None:
        super().__init__(scene)
        self.max_steps = max_steps
        self._ages = np.zeros(scene.num_agents, np.int64)

    def reset(self, seed: int | None = None) -> Floats:
        self._ages[:] = 0
        return super().reset(seed)

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        obs, cut = super().restart(agents)
        self._ages[cut] = 0
        return obs, cut

    def step(self, actions: Floats) -> Step:
        return self._limited(super().step(actions))

    def _limited(self, step: Step) -> Step:
        overdue = self._overdue(step)
        return self._restarted(step, overdue) if overdue.any() else step

    def _overdue(self, step: Step) -> Flags:
        self._ages = np.where(step.done, 0, self._ages + ~step.idle)
        return self._ages >= self.max_steps

    def _restarted(self, step: Step, agents: Flags) -> Step:
        """Restart these agents. A player restarts all others too, whose lives are then cut."""
        obs, restarted = self.restart(agents)
        ended = restarted & ~step.vacant
        bystanders = ended & ~agents & ~step.done
        step = step._replace(
            obs=obs,
            truncated=step.truncated | (ended & ~step.terminated),
            cut=step.cut | bystanders if bystanders.any() else step.cut,
        )
        return self.with_requests(step)

    def get_state(self) -> State | None:
        inner = super().get_state()
        return inner and {"scene": inner, "ages": self._ages.copy()}

    def set_state(self, state: State) -> None:
        super().set_state(state["scene"])
        self._ages = state["ages"].copy()


# MERGED: This transform caps the length of a life, for agents that decide apart.

LONGEST_PAUSE = 20
"""A quick agent waits for slower ones for at most so many times the limit, in steps of the scene."""


class AsyncTimeLimit(TimeLimit):
    """A player can only restart all its agents, and a quick one would so cut every life of a slow one.

    So a row that is overdue is parked, and shown as vacant, until slower rows have had a whole life.
    """

    def __init__(self, scene: Scene, max_steps: int) -> None:
        super().__init__(scene, max_steps)
        self._parked = np.zeros(scene.num_agents, bool)
        self._has_had_life = np.zeros(scene.num_agents, bool)
        self._has_idled = np.zeros(scene.num_agents, bool)
        self._pause = 0

    def reset(self, seed: int | None = None) -> Floats:
        self._forget(np.ones_like(self._parked))
        return super().reset(seed)

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        obs, cut = super().restart(agents)
        self._forget(cut)
        return obs, cut

    def _forget(self, agents: Flags) -> None:
        self._parked[agents] = self._has_had_life[agents] = self._has_idled[agents] = False

    def with_requests(self, step: Step) -> Step:
        return self._hide_parked(super().with_requests(step))

    def _hide_parked(self, step: Step) -> Step:
        if not self._parked.any():
            return step
        return step._replace(waiting=step.waiting | self._parked, vacant=step.vacant | self._parked)

    def _limited(self, step: Step) -> Step:
        self._has_idled |= step.idle
        step = self._without_parked(step)
        overdue = self._overdue(step)
        self._has_had_life |= step.done | overdue
        due = overdue | self._parked
        self._pause = self._pause + 1 if due.any() else 0
        if not due.any():
            return step
        if not self._awaits_slower_rows(step):
            return self._restarted(step, due)
        self._parked = due
        self._ages[overdue] = 0
        return self._hide_parked(step._replace(truncated=step.truncated | overdue))

    def _awaits_slower_rows(self, step: Step) -> bool:
        awaited = self._has_idled & ~self._has_had_life & ~step.vacant
        return bool(awaited.any()) and self._pause < LONGEST_PAUSE * self.max_steps

    def _without_parked(self, step: Step) -> Step:
        """Discard what the parked agents did. If a life of theirs ends in the player, its row is free."""
        parked = self._parked
        if not parked.any():
            return step
        self._parked = parked & ~step.done
        step = step._replace(
            reward=np.where(parked, 0.0, step.reward),
            terminated=step.terminated & ~parked,
            truncated=step.truncated & ~parked,
            idle=step.idle | parked,
        )
        return self._hide_parked(step)


# MERGED: This transform joins an agent's last few observations into one.


class FrameStack(SceneWrapper):
    """A row has the last ``frames`` observations, the oldest first, and zeros for before a life began.

    SB3's ``VecFrameStack`` and Unity's stacked vectors have the same order and padding.
    """

    def __init__(self, scene: Scene, frames: int) -> None:
        super().__init__(scene)
        self.adopt(scene.agent_spec.stacked(scene.agent_spec.frames * frames))
        self._stacks: Floats = np.zeros((scene.num_agents, *self.observation_space.shape), np.float32)

    @staticmethod
    def pushed(stacks: Floats, obs: Floats, fresh: Flags | None = None) -> Floats:
        """Return new stacks, with ``obs`` last. Those of the ``fresh`` agents hold nothing else."""
        older = stacks[:, obs.shape[1] :]
        return np.concatenate([older if fresh is None else np.where(fresh[:, None], 0, older), obs], axis=1)

    def reset(self, seed: int | None = None) -> Floats:
        self._stacks = self.pushed(np.zeros_like(self._stacks), super().reset(seed))
        return self._stacks.copy()

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        obs, cut = super().restart(agents)
        self._stacks = np.where(cut[:, None], self.pushed(self._stacks, obs, cut), self._stacks)
        return self._stacks.copy(), cut

    def step(self, actions: Floats) -> Step:
        step = super().step(actions)
        final_obs = self.pushed(self._stacks, step.final_obs)
        # An idle agent that asks has just begun a life.
        stacks = self.pushed(self._stacks, step.obs, step.done | step.idle)
        self._stacks = np.where(step.waiting[:, None], self._stacks, stacks)
        return step._replace(obs=self._stacks.copy(), final_obs=final_obs)

    def get_state(self) -> State | None:
        inner = super().get_state()
        return inner and {"scene": inner, "stacks": self._stacks.copy()}

    def set_state(self, state: State) -> None:
        super().set_state(state["scene"])
        self._stacks = state["stacks"].copy()


# MERGED: This transform serves a policy that knows the keys of a ``Dict`` in another order.


class Reordered(SceneWrapper):
    def __init__(self, scene: Scene, known: AgentSpec) -> None:
        super().__init__(scene)
        own = scene.agent_spec
        self._columns = own.columns_for(known)
        self.agent_spec = AgentSpec(known.observed, own.acted, own.frames, masked=own.masked)

    def reset(self, seed: int | None = None) -> Floats:
        return super().reset(seed).take(self._columns, axis=1)

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        obs, cut = super().restart(agents)
        return obs.take(self._columns, axis=1), cut

    def step(self, actions: Floats) -> Step:
        step = super().step(actions)
        obs, final_obs = (each.take(self._columns, axis=1) for each in (step.obs, step.final_obs))
        return step._replace(obs=obs, final_obs=final_obs)


def in_order_of(scene: Scene, known: AgentSpec) -> Scene:
    """Return ``scene``, with each part of an observation where ``known`` has it."""
    if scene.agent_spec.frame_size != known.frame_size:  # No order would fit.
        return scene
    columns = scene.agent_spec.columns_for(known)
    return scene if np.array_equal(columns, np.arange(len(columns))) else Reordered(scene, known)


# MERGED: This transform changes a task's parameters from stage to stage.


class CurriculumStages(SceneWrapper):
    """Set ``wanted`` to move on. The next step is then ``broken``, so that no life spans two stages.

    :param stage: the index of the parameters that ``scene`` has now
    """

    def __init__(self, scene: Scene, stages: Sequence[Parameters], stage: int = 0) -> None:
        super().__init__(scene)
        self.stages = stages
        self.stage = self.wanted = stage

    def step(self, actions: Floats) -> Step:
        if self.stage == self.wanted:
            return super().step(actions)
        self._enter(self.wanted)
        return self.with_requests(Step.broken_off(self.scene.reset()))

    def _enter(self, stage: int) -> None:
        self.stage = stage
        self.scene.configure(self.stages[stage])

    def get_state(self) -> State | None:
        inner = super().get_state()
        return inner and {"scene": inner, "stage": self.stage}

    def set_state(self, state: State) -> None:
        self._enter(state["stage"])
        super().set_state(state["scene"])


# MERGED: This transform lets the learners that share players take turns.


class TakeTurns(SceneWrapper):
    """A step lasts until it has news for this learner. Meanwhile ``pause`` lets the others run.

    :param pause: returns True once the run is to stop, which then waits for no news
    """

    def __init__(self, scene: Scene, pause: Callable[[], bool]) -> None:
        super().__init__(scene)
        self._pause = pause

    def step(self, actions: Floats) -> Step:
        while True:
            is_stopping = self._pause()
            step = self.scene.step(actions)  # In a further round nobody has asked, so these are ignored.
            if is_stopping or not (step.waiting.all() and step.idle.all()) or step.done.any():
                return step
