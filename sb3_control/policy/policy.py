"""``Policy`` maps a task's raw observations to its actions, whatever it was made from."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Space
from numpy.typing import ArrayLike

from .. import wrappers
from ..config.env import Env
from ..config.schema import Config
from ..envs import open_scene
from ..errors import UserError
from ..wrappers import AgentSpec, Array, Flags, Floats, FrameStack, Scene, Step

# MERGED: ``Policy`` maps a task's raw observations to its actions, whatever it was made from.

if TYPE_CHECKING:
    from .inference import InferenceModel
    from .wrapper_chain import WrapperChain


Memory = Floats | None
Output = tuple[Array, Memory]


class PolicyState(NamedTuple):
    """A policy remembers this of each agent's life. It takes the place of SB3's recurrent state."""

    frames: Floats | None = None
    chains: Sequence[WrapperChain] = ()
    memory: Floats | None = None


class Policy(ABC):
    """A policy takes one raw observation, or a batch with a row per agent, and gives the task's actions.

    A subclass is a back end, such as an SB3 model or an ONNX file. Its ``forward`` has no state: ``predict``
    alone carries stacked frames, wrappers and memory from step to step.
    """

    observation_size: int | None = None
    action_size: int | None = None
    spec: AgentSpec | None = None
    """The spaces on which the network was trained, if it knows them."""
    features = "inside the policy"
    can_sample = False
    takes_masks = False
    memory_size = 0
    inference_model: InferenceModel | None = None
    config: Config | None = None
    """The config of the run that the policy comes from."""
    saved: Mapping[str, Any] = {}
    """What that run saved of it."""
    candidates: Mapping[str, Callable[[], Policy]] = {}
    """What its file may mean, by ``layers``. Such a policy cannot act until a trial has chosen one."""

    def __repr__(self) -> str:
        return f"<Policy: {self.observation_size} observations, {self.action_size} actions>"

    @abstractmethod
    def forward(self, obs: Floats, masks: Flags | None, memory: Memory, deterministic: bool) -> Output:
        """Return the actions and the next memory, for flat observations that have passed any wrappers."""

    @cached_property
    def wrapper_chain(self) -> WrapperChain | None:
        """The run's wrappers, if they change observations or actions."""
        return None

    @property
    def frames(self) -> int:
        return self.spec.frames if self.spec else 1

    @property
    def env_spec(self) -> AgentSpec | None:
        """The policy takes and gives values of these spaces."""
        return self.wrapper_chain.task if self.wrapper_chain else self.spec

    def __call__(self, observations: object) -> Array:
        actions, state = self.predict(observations, deterministic=True)
        if state is not None and (state.chains or self.memory_size):
            raise UserError(
                "The policy or the run's wrappers remember a life's earlier steps. "
                "Call predict(observation, state, episode_start), and pass its state on."
            )
        if state is not None:
            raise UserError(
                f"The policy sees {self.frames} observations at once. Give them as one row, "
                "the oldest first, or let predict(observation, state, episode_start) stack them."
            )
        return actions

    def predict(
        self,
        observation: object,
        state: PolicyState | None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = False,
        action_masks: ArrayLike | None = None,
    ) -> tuple[Array, PolicyState | None]:
        """Act as an SB3 model does, so that ``evaluate_policy`` and the like take this policy.

        What the policy remembers travels in ``state``, and is forgotten where ``episode_start`` is set.
        ``action_masks`` are as ``MaskablePPO``'s: a column for each choice, which is True if it is allowed.
        """
        obs = self._flat(observation)
        raw = rows = np.atleast_2d(obs)
        is_first = np.full(len(rows), state is None)
        if episode_start is not None:
            is_first |= np.asarray(episode_start, bool)
        frames, chains, memory = state or PolicyState()

        if chain := self.wrapper_chain:
            _check_shape(obs, chain.task.frame_size)
            chains = chains or [chain.fresh() for _ in rows if chain.has_memory]
            rows = chain.observe_batch(chains, raw, is_first)
        if self.frames > 1 and rows.shape[1] * self.frames == self.observation_size:
            frames = np.tile(np.zeros_like(rows), self.frames) if frames is None else frames
            rows = frames = FrameStack.pushed(frames, rows, is_first)
        elif not chain:
            _check_shape(obs, self.observation_size)
        if self.memory_size:
            zeros = np.zeros((len(rows), self.memory_size), np.float32)
            memory = zeros if memory is None else np.where(is_first[:, None], zeros, memory)

        actions, memory = self.forward(rows, self._masks(action_masks, len(rows)), memory, deterministic)
        if chain and self.spec:
            actions = chain.act_batch(chains, self.spec.to_flat_actions(actions), raw)
        remembers = chains or frames is not None or self.memory_size
        state = PolicyState(frames, chains, memory) if remembers else None
        return actions[0] if obs.ndim == 1 else actions, state

    def _masks(self, given: ArrayLike | None, count: int) -> Flags | None:
        if given is None:
            return None
        if not (self.takes_masks and self.spec):
            raise UserError("This policy takes no masks.")
        masks, shape = np.array(given, bool, ndmin=2), (count, sum(self.spec.branches))
        if masks.shape != shape:
            raise UserError(f"The policy takes masks of shape {shape}, not {masks.shape}.")
        return masks

    def _flat(self, observation: object) -> Array:
        spec = self.env_spec
        try:
            if spec and spec.is_own(observation):
                return spec.vectors(observation)
            return np.asarray(observation, np.float32)
        except (LookupError, TypeError, ValueError) as error:
            wanted = spec.observed if spec else "rows of numbers"
            raise UserError(f"The policy takes {wanted}, not {observation!r:.80}.") from error


class FunctionPolicy(Policy):
    """A function from a batch of flat observations to actions."""

    def __init__(self, function: Callable[[Floats], Array]) -> None:
        self._function = function

    def forward(self, obs: Floats, masks: Flags | None, memory: Memory, deterministic: bool) -> Output:
        return np.asarray(self._function(obs)), None


def _check_shape(obs: Array, size: int | None) -> None:
    if obs.ndim not in (1, 2) or size not in (None, obs.shape[-1]):
        raise UserError(f"The policy takes rows of {size} values, not the shape {obs.shape}.")


# MERGED: A controller lets a policy act in a scene.


@contextlib.contextmanager
def scene_for(
    env: Env,
    policy: Policy,
    seed: int,
    images: bool = False,
    assignment: wrappers.PolicyAssignment | None = None,
) -> Iterator[Scene]:
    """Open a scene whose wrappers are as the policy knew them, and stay so."""
    env = env.model_copy(update={"workers": 1})
    with open_scene(env, seed, images=images, asynchronous=True, assignment=assignment) as scene:
        if policy.config and policy.config.env.wrappers == env.wrappers:
            # Each copy has learnt a little otherwise. The policy is the same for all, with the first's state.
            wrappers.set_wrapper_state(scene, [copies[:1] for copies in policy.saved["wrappers"]])
            wrappers.freeze_wrappers(scene)
        yield scene


class Controller:
    """A scene with wrappers gives what the network takes. Without any, the policy runs its own."""

    def __init__(self, policy: Policy, scene: Scene, deterministic: bool = True) -> None:
        self._policy = policy
        self._deterministic = deterministic
        self._task = task = scene.agent_spec
        chain = None if scene.gym_wrappers() else policy.wrapper_chain
        self._is_raw = chain is not None
        self._state: PolicyState | None = None
        self._memory = np.zeros((scene.num_agents, policy.memory_size), np.float32)
        if chain:
            own = chain.task
            check_sizes(own.frame_size, own.action_size, task.stacked(1))
            self._columns = task.columns_for(own)[-task.frame_size :]
        else:
            own = policy.spec or task
            check_sizes(policy.observation_size, policy.action_size, task)
            self._columns = task.columns_for(own)
        check_actions(policy, own, task)
        if not policy.config:
            _check_rescaled(own.observed, task.observed)

    def act(self, step: Step) -> Array:
        """Return the scene's actions for the step that it gave last."""
        policy, task = self._policy, self._task
        obs = step.obs.take(self._columns, axis=1)
        masks = step.masks if policy.takes_masks and task.masked else None
        if self._is_raw:
            actions, self._state = policy.predict(obs, self._state, step.done, self._deterministic, masks)
        else:
            self._memory[step.done] = 0
            actions, memory = policy.forward(obs, masks, self._memory, self._deterministic)
            if memory is not None:
                self._memory[step.asking] = memory[step.asking]
        if actions.shape not in ((len(obs), *(task.acted.shape or ())), (len(obs), task.action_size)):
            raise UserError(
                f"The policy gives actions of shape {actions.shape} for observations of {obs.shape}."
            )
        return task.to_flat_actions(actions)


def check_actions(policy: Policy, own: AgentSpec, task: AgentSpec) -> None:
    must_be_equal = (task.masked and policy.takes_masks) or not (own.branches and task.branches)
    if own.branches != task.branches and must_be_equal:
        raise UserError(f"The policy gives actions of {own.acted}, but the env takes {task.acted}.")
    if _bounds_differ(own.action_space, task.action_space):
        raise UserError(
            f"The policy gives actions of {own.acted}, but the env takes {task.acted}. "
            "If it was trained behind a wrapper such as RescaleAction, add that to env.wrappers."
        )


def _check_rescaled(own: Space[Any], task: Space[Any]) -> None:
    """Refuse a policy trained on observations rescaled to [-1, 1] or [0, 1], if the env's are not.

    Other differences pass, since an env's bounds often change between its versions.
    """
    is_rescaled = isinstance(own, Box) and set(own.low.flat) in ({-1}, {0}) and set(own.high.flat) == {1}
    if is_rescaled and _bounds_differ(own, task):
        raise UserError(
            f"The policy takes observations of {own}, but the env gives {task}. "
            "If it was trained behind a wrapper such as RescaleObservation, add that to env.wrappers."
        )


def _bounds_differ(own: Space[Any], task: Space[Any]) -> bool:
    """Return whether two boxes have different finite bounds. Unity's models and sensors have none."""
    if not (isinstance(own, Box) and isinstance(task, Box) and own.shape == task.shape):
        return False
    bounds = np.array([[own.low, own.high], [task.low, task.high]], float)
    return bool(np.abs(bounds).max() < 1e30 and not np.allclose(*bounds))


def check_sizes(observations: int | None, actions: int | None, task: AgentSpec) -> None:
    size = task.observation_space.shape[0]
    if observations in (None, size) and actions in (None, task.action_size):
        return
    message = (
        f"The policy takes {observations} inputs and gives {actions} actions, "
        f"but the env has {size} and {task.action_size}."
    )
    frames, rest = divmod(observations or 0, size)
    if actions in (None, task.action_size) and not rest:
        message += f" If it was trained on stacked frames, add env.frame_stack={frames}."
    raise UserError(message)


def playable_env(env: Env) -> Env | None:
    """Return the run's task with one agent, if it can be opened without a player or the user's function."""
    if env.id is None or (env.is_function and env.id not in gymnasium.registry):
        return None
    return env.without_player().model_copy(update={"num_agents": 1})
