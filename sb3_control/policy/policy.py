"""``Policy``, which maps raw observations to actions, and ``Controller``, which runs one in a vector env."""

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

if TYPE_CHECKING:
    from .inference import InferenceModel
    from .wrapper_chain import WrapperChain


Memory = Floats | None
Output = tuple[Array, Memory]


class PolicyState(NamedTuple):
    """Per-agent state of a policy within an episode. It takes the place of SB3's recurrent state."""

    frames: Floats | None = None
    chains: Sequence[WrapperChain] = ()
    memory: Floats | None = None


class Policy(ABC):
    """Map from an env's raw observations to its actions, as returned by ``load_policy``.

    It takes one observation or a batch, flat or in the form of the env's observation space.

    Each subclass is a backend, such as an SB3 model or an ONNX file. Its ``forward`` is stateless: only
    ``predict`` carries stacked frames, wrapper state and memory from step to step.

    Example:
        >>> import numpy as np
        >>> from sb3_control.policy.policy import FunctionPolicy
        >>> policy = FunctionPolicy(lambda obs: -obs[:, :1])
        >>> policy(np.array([0.5, 2.0])).tolist()
        [-0.5]
        >>> actions, state = policy.predict(np.ones((3, 2)), deterministic=True)
        >>> actions.shape, state
        ((3, 1), None)
    """

    observation_size: int | None = None
    action_size: int | None = None
    spec: AgentSpec | None = None
    """Spaces on which the network was trained, if known."""
    features = "inside the policy"
    can_sample = False
    takes_masks = False
    memory_size = 0
    inference_model: InferenceModel | None = None
    config: Config | None = None
    """Config of the run that the policy comes from."""
    saved: Mapping[str, Any] = {}
    """Policy state that the run saved."""
    candidates: Mapping[str, Callable[[], Policy]] = {}
    """Possible policies of an ambiguous file, by ``layers``. It cannot act until a trial has chosen one."""

    def __repr__(self) -> str:
        return f"<Policy: {self.observation_size} observations, {self.action_size} actions>"

    @abstractmethod
    def forward(self, obs: Floats, masks: Flags | None, memory: Memory, deterministic: bool) -> Output:
        """Return the actions and the next memory, for flat observations that are already wrapped."""

    @cached_property
    def wrapper_chain(self) -> WrapperChain | None:
        """The run's wrappers, if they change observations or actions."""
        return None

    @property
    def frames(self) -> int:
        """Number of stacked observations that the network takes."""
        return self.spec.frames if self.spec else 1

    @property
    def env_spec(self) -> AgentSpec | None:
        """Spaces of the raw observations and the actions, outside any wrappers."""
        return self.wrapper_chain.env_spec if self.wrapper_chain else self.spec

    def __call__(self, observations: object) -> Array:
        """Return the deterministic actions. Use ``predict`` for a policy that has state.

        :param observations: one raw observation, or a batch
        :return: one action, or a batch
        """
        actions, state = self.predict(observations, deterministic=True)
        if state is not None and (state.chains or self.memory_size):
            raise UserError(
                "The policy or the run's wrappers remember an episode's earlier steps. "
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
        """Return the actions and the next state, as an SB3 model does, so that ``evaluate_policy`` works.

        :param observation: one raw observation, or a batch
        :param state: the state that the last call returned: stacked frames, wrapper state and memory
        :param episode_start: True for each agent whose episode starts, which resets its state
        :param deterministic: whether to return deterministic actions instead of sampling
        :param action_masks: as in ``MaskablePPO``: a column per discrete action, True where it is allowed
        :return: the actions, and the next state, which is None for a stateless policy
        """
        obs = self._flatten_obs(observation)
        raw = rows = np.atleast_2d(obs)
        is_first = np.full(len(rows), state is None)
        if episode_start is not None:
            is_first |= np.asarray(episode_start, bool)
        frames, chains, memory = state or PolicyState()

        # Preprocess: apply the wrappers, stack frames, and clear the memory at episode starts.
        if chain := self.wrapper_chain:
            _check_shape(obs, chain.env_spec.frame_size)
            chains = chains or [chain.clone() for _ in rows if chain.has_memory]
            rows = chain.observe_batch(chains, raw, is_first)
        if self.frames > 1 and rows.shape[1] * self.frames == self.observation_size:
            frames = np.tile(np.zeros_like(rows), self.frames) if frames is None else frames
            rows = frames = FrameStack.push_frame(frames, rows, is_first)
        elif not chain:
            _check_shape(obs, self.observation_size)
        if self.memory_size:
            zeros = np.zeros((len(rows), self.memory_size), np.float32)
            memory = zeros if memory is None else np.where(is_first[:, None], zeros, memory)

        masks = self._parse_masks(action_masks, len(rows))
        actions, memory = self.forward(rows, masks, memory, deterministic)
        if chain and self.spec:
            actions = chain.act_batch(chains, self.spec.to_flat_actions(actions), raw)
        is_stateful = chains or frames is not None or self.memory_size
        state = PolicyState(frames, chains, memory) if is_stateful else None
        return actions[0] if obs.ndim == 1 else actions, state

    def _parse_masks(self, given: ArrayLike | None, count: int) -> Flags | None:
        if given is None:
            return None
        if not (self.takes_masks and self.spec):
            raise UserError("This policy takes no masks.")
        masks, shape = np.array(given, bool, ndmin=2), (count, sum(self.spec.branches))
        if masks.shape != shape:
            raise UserError(f"The policy takes masks of shape {shape}, not {masks.shape}.")
        return masks

    def _flatten_obs(self, observation: object) -> Array:
        spec = self.env_spec
        try:
            if spec and spec.is_unflattened(observation):
                return spec.vectors(observation)
            return np.asarray(observation, np.float32)
        except (LookupError, TypeError, ValueError) as error:
            wanted = spec.observed if spec else "rows of numbers"
            raise UserError(f"The policy takes {wanted}, not {observation!r:.80}.") from error


class FunctionPolicy(Policy):
    """Policy that calls a function from a batch of flat observations to actions."""

    def __init__(self, function: Callable[[Floats], Array]) -> None:
        self._function = function

    def forward(self, obs: Floats, masks: Flags | None, memory: Memory, deterministic: bool) -> Output:
        return np.asarray(self._function(obs)), None


def _check_shape(obs: Array, size: int | None) -> None:
    if obs.ndim not in (1, 2) or size not in (None, obs.shape[-1]):
        raise UserError(f"The policy takes rows of {size} values, not the shape {obs.shape}.")


@contextlib.contextmanager
def open_scene_for(
    env: Env,
    policy: Policy,
    seed: int,
    images: bool = False,
    assignment: wrappers.PolicyAssignment | None = None,
) -> Iterator[Scene]:
    """Open a vector env in which to run the policy, with the wrapper state that it saved, frozen."""
    env = env.model_copy(update={"workers": 1})
    with open_scene(env, seed, images=images, asynchronous=True, assignment=assignment) as scene:
        if policy.config and policy.config.env.wrappers == env.wrappers:
            # Each parallel env learned a slightly different wrapper state. The policy uses the first env's.
            wrappers.set_wrapper_state(scene, [copies[:1] for copies in policy.saved["wrappers"]])
            wrappers.freeze_wrappers(scene)
        yield scene


class Controller:
    """Adapter that checks a policy against a vector env, and carries its state from step to step.

    An env with wrappers gives what the network takes. If the env has none, the policy runs its own.
    """

    def __init__(self, policy: Policy, scene: Scene, deterministic: bool = True) -> None:
        self._policy = policy
        self._deterministic = deterministic
        self._env_spec = env_spec = scene.agent_spec
        chain = None if scene.gym_wrappers() else policy.wrapper_chain
        self._is_raw = chain is not None
        self._state: PolicyState | None = None
        self._memory = np.zeros((scene.num_agents, policy.memory_size), np.float32)
        if chain:
            spec = chain.env_spec
            check_sizes(spec.frame_size, spec.action_size, env_spec.stacked(1))
            self._columns = env_spec.columns_for(spec)[-env_spec.frame_size :]
        else:
            spec = policy.spec or env_spec
            check_sizes(policy.observation_size, policy.action_size, env_spec)
            self._columns = env_spec.columns_for(spec)
        check_actions(policy, spec, env_spec)
        if not policy.config:
            _check_rescaled(spec.observed, env_spec.observed)

    def resize(self, num_agents: int) -> None:
        self._memory = wrappers.resize_rows(self._memory, num_agents)
        self._state = None

    def act(self, step: Step) -> Array:
        """Return the flat actions for the env's latest step."""
        policy, env_spec = self._policy, self._env_spec
        obs = step.obs.take(self._columns, axis=1)
        masks = step.masks if policy.takes_masks and env_spec.masked else None
        if self._is_raw:
            actions, self._state = policy.predict(obs, self._state, step.done, self._deterministic, masks)
        else:
            self._memory[step.done] = 0
            actions, memory = policy.forward(obs, masks, self._memory, self._deterministic)
            if memory is not None:
                self._memory[step.asking] = memory[step.asking]
        if actions.shape not in ((len(obs), *(env_spec.acted.shape or ())), (len(obs), env_spec.action_size)):
            raise UserError(
                f"The policy gives actions of shape {actions.shape} for observations of {obs.shape}."
            )
        return env_spec.to_flat_actions(actions)


def check_actions(policy: Policy, spec: AgentSpec, env_spec: AgentSpec) -> None:
    """Refuse a policy whose discrete branches or action bounds do not fit the env."""
    must_be_equal = (env_spec.masked and policy.takes_masks) or not (spec.branches and env_spec.branches)
    if spec.branches != env_spec.branches and must_be_equal:
        raise UserError(f"The policy gives actions of {spec.acted}, but the env takes {env_spec.acted}.")
    if _bounds_differ(spec.action_space, env_spec.action_space):
        raise UserError(
            f"The policy gives actions of {spec.acted}, but the env takes {env_spec.acted}. "
            "If it was trained behind a wrapper such as RescaleAction, add that to env.wrappers."
        )


def _check_rescaled(space: Space[Any], env_space: Space[Any]) -> None:
    """Refuse a policy trained on observations rescaled to [-1, 1] or [0, 1], if the env's are not.

    Other differences pass, since an env's bounds often change between its versions.
    """
    is_unit = isinstance(space, Box) and set(space.low.flat) in ({-1}, {0}) and set(space.high.flat) == {1}
    if is_unit and _bounds_differ(space, env_space):
        raise UserError(
            f"The policy takes observations of {space}, but the env gives {env_space}. "
            "If it was trained behind a wrapper such as RescaleObservation, add that to env.wrappers."
        )


def _bounds_differ(space: Space[Any], env_space: Space[Any]) -> bool:
    """Return whether two boxes have different finite bounds. Unity's models and sensors have none."""
    if not (isinstance(space, Box) and isinstance(env_space, Box) and space.shape == env_space.shape):
        return False
    bounds = np.array([[space.low, space.high], [env_space.low, env_space.high]], float)
    return bool(np.abs(bounds).max() < 1e30 and not np.allclose(*bounds))


def check_sizes(observations: int | None, actions: int | None, env_spec: AgentSpec) -> None:
    """Refuse a policy whose observation or action size differs from the env's. None matches any size."""
    size = env_spec.observation_space.shape[0]
    if observations in (None, size) and actions in (None, env_spec.action_size):
        return
    message = (
        f"The policy takes {observations} inputs and gives {actions} actions, "
        f"but the env has {size} and {env_spec.action_size}."
    )
    frames, rest = divmod(observations or 0, size)
    if actions in (None, env_spec.action_size) and not rest:
        message += f" If it was trained on stacked frames, add env.frame_stack={frames}."
    raise UserError(message)


def get_standalone_env(env: Env) -> Env | None:
    """Return the env config with one agent, or None if it needs a player or the user's function."""
    if env.id is None or (env.is_function and env.id not in gymnasium.registry):
        return None
    return env.without_player().model_copy(update={"num_agents": 1})
