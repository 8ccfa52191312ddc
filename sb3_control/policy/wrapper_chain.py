"""A run's wrappers without their env, so that a policy can take raw observations."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from .. import envs, wrappers
from ..agents.checkpoint import preserve_rng, raw_sample
from ..config.code import load_factory
from ..config.env import Env
from ..config.fields import Tree
from ..errors import UserError
from ..wrappers import AgentSpec, Array, Factory, Flags, Floats, OfflineWrapper, State, get_wrapper_class
from .policy import Policy, get_standalone_env, open_scene_for

_PROBE_STEPS = 12
_TOLERANCE = 0.02
"""Tolerance against the run's sample. A user's normalizer may have seen one more batch since it was taken."""


class WrapperChain:
    """Wrappers of one agent, run on flat observations and actions without an env.

    A wrapper that cannot run without the env, such as one that shapes rewards from the env's attributes, is
    left out. The run's saved sample then shows whether the others do all that the run's wrappers did.

    :param env_spec: the spec of the unwrapped env
    :param network: the spec of the wrapped env
    :param is_per_env: whether the wrappers before the first vector wrapper were applied to each parallel env
    """

    has_memory = False
    """Whether the wrappers remember an episode's earlier steps. ``inspect`` sets it."""

    def __init__(
        self,
        factories: Sequence[Factory],
        states: Sequence[State],
        env_spec: AgentSpec,
        network: AgentSpec,
        is_per_env: bool,
    ) -> None:
        self._arguments = factories, states, env_spec, network, is_per_env
        self.env_spec = env_spec
        self._stages: list[Any] = []
        self._is_complete = True
        observed, acted = env_spec.observed, env_spec.acted
        for factory, state in zip(factories, states, strict=True):
            is_per_env = is_per_env and not wrappers.is_vector(factory)
            if not is_per_env:
                self._stages.append(wrappers.Flattening(observed, acted))
                observed, acted = self._stages[-1].observed, self._stages[-1].acted
            if stage := self._make_stage(factory, observed, acted, state):
                self._stages.append(stage)
                observed, acted = stage.observed, stage.acted
        self._wrapped_spec = AgentSpec(observed, acted)
        self._columns = self._wrapped_spec.columns_for(network.stacked(1))
        self._last_action: Any = None

    def _make_stage(self, factory: Factory, observed: Any, acted: Any, state: State) -> OfflineWrapper | None:
        """Return the wrapper on a mock env, or None if it only changes rewards or fails a trial step."""
        if issubclass(get_wrapper_class(factory) or object, gymnasium.RewardWrapper):
            return None
        try:
            stage = OfflineWrapper(factory, observed, acted, state)
            obs = _sample(observed)
            stage.reset(obs)
            stage.step(_sample(stage.acted), obs)
            stage.restore()
        except Exception:  # User code can raise anything.
            self._is_complete = False
            return None
        return stage

    def clone(self) -> Self:
        """Return a chain in its initial state, for another agent."""
        return type(self)(*self._arguments)

    def restore(self) -> None:
        """Return the wrappers to their saved state."""
        for stage in self._stages:
            stage.restore()

    def observe(self, row: Floats, is_first: bool = True) -> Floats:
        """Return the network's input for a raw observation. ``is_first`` marks the start of an episode."""
        obs = gymnasium.spaces.unflatten(self.env_spec.observed, row)
        if is_first or self._last_action is None:
            for stage in self._stages:
                obs = stage.reset(obs)
        else:
            for stage, action in zip(self._stages, self._last_action, strict=True):
                obs = stage.step(action, obs)
        return self._wrapped_spec.vector(obs)[self._columns]

    def act(self, row: Array, has_memory: bool = False) -> Array:
        """Return the env's flat action for the network's.

        A wrapper passes an action on within its ``step``, before the next observation is known. So a wrapper
        with memory takes this step on a copy, and takes it again in ``observe``.
        """
        action = self._wrapped_spec.to_env_actions(row[None])[0]
        self._last_action = []
        for stage in reversed(copy.deepcopy(self._stages) if has_memory else self._stages):
            self._last_action.insert(0, action)
            stage.step(action, stage.task.obs)
            action = stage.task.action
        return self.env_spec.to_flat_actions(np.asarray(action)[None]).ravel()

    def observe_stateless(self, row: Floats) -> Floats:
        """Map an observation from the saved state, whatever was observed before."""
        self.restore()
        return self.observe(row)

    def act_stateless(self, row: Array, obs: Floats) -> Array:
        """Map an action from the saved state, after observing ``obs``."""
        self.observe_stateless(obs)
        return self.act(row)

    def observe_batch(self, chains: Sequence[Self], obs: Floats, is_first: Flags) -> Floats:
        """Map a batch of observations. ``chains`` has one chain per agent if the wrappers have memory."""
        if chains:
            agents = zip(chains, obs, is_first, strict=True)
            return np.array([chain.observe(row, first) for chain, row, first in agents])
        return np.array([self.observe_stateless(row) for row in obs])

    def act_batch(self, chains: Sequence[Self], rows: Array, obs: Floats) -> Array:
        """Map a batch of actions, with ``chains`` as in ``observe_batch``."""
        if chains:
            agents = zip(chains, rows, strict=True)
            actions = [chain.act(np.ravel(row), has_memory=True) for chain, row in agents]
        else:
            actions = [self.act_stateless(np.ravel(row), raw) for row, raw in zip(rows, obs, strict=True)]
        return self.env_spec.to_env_actions(np.array(actions))

    def inspect(self, sample: State | None) -> bool:
        """Return whether the chain changes anything, and set ``has_memory``. Raise if it needs the env.

        :param sample: a step of the run, which the chain must reproduce
        """
        if sample and not sample["is_in_step"]:
            raise needs_env_error("repeat or skip actions")
        # Repeat one probe with a reset before its last step, unchanged, and with another reward.
        with preserve_rng(), np.errstate(all="ignore"):
            outputs, inputs = self._probe(reward=0.0, restart=False)
            has_memory = not np.allclose(outputs, self._probe(reward=0.0, restart=True)[0], equal_nan=True)
            is_repeatable = np.allclose(outputs, self._probe(reward=0.0, restart=False)[0], equal_nan=True)
            rewarded = self._probe(reward=1.0, restart=False)[0]
        if is_repeatable and not np.allclose(outputs, rewarded, equal_nan=True):
            raise needs_env_error("need the env's rewards")
        is_checked = sample is not None and is_repeatable and not has_memory
        if sample and is_checked and not self._agrees_with(sample):
            raise needs_env_error("need more of the env than its observations")
        if not (self._is_complete or is_checked):
            raise needs_env_error("need the env itself")
        inner, outer = self.env_spec, self._wrapped_spec
        same_spaces = (outer.observed, outer.acted) == (inner.observed, inner.acted)
        self.has_memory = has_memory
        return has_memory or not (same_spaces and np.array_equal(outputs, inputs))

    def _probe(self, reward: float, restart: bool) -> tuple[Array, Array]:
        """Run synthetic steps. Return the chain's outputs and inputs at the last one.

        Each is the observation followed by the action.

        :param restart: whether the last step starts a new episode
        """
        self.restore()
        rng, spec, wrapped = np.random.default_rng(0), self.env_spec, self._wrapped_spec
        for stage in self._stages:
            stage.task.reward = reward
        for step in range(_PROBE_STEPS):
            row = spec.vector(_sample(spec.observed, step))
            if np.dtype(spec.observed.dtype or int).kind == "f":
                row *= 10 ** rng.uniform(-1, 6, len(row))  # Large values reveal a wrapper that only clips.
            is_last = step == _PROBE_STEPS - 1
            obs = self.observe(row, is_first=step == 0 or (restart and is_last))
            wanted = wrapped.to_flat_actions(np.asarray(_sample(wrapped.acted, step))[None]).ravel()
            action = self.act(wanted, has_memory=True)
        for stage in self._stages:
            stage.task.reward = 0.0
        self.restore()
        return np.append(obs, action), np.append(row, wanted)

    def _agrees_with(self, sample: State) -> bool:
        ours = np.append(self.observe(sample["obs"]), self.act(sample["wrapped_action"]))
        theirs = np.append(sample["wrapped_obs"], sample["action"])
        self.restore()
        if not np.isfinite(sample["obs"]).all():
            return True
        return ours.shape == theirs.shape and np.allclose(ours, theirs, _TOLERANCE, _TOLERANCE)


def needs_env_error(reason: str) -> UserError:
    return UserError(
        f"The run's wrappers {reason}, so its policy cannot act on raw observations alone. "
        "evaluate and enjoy play it behind those wrappers."
    )


def _sample(space: gymnasium.Space[Any], seed: int = 0) -> Any:
    space = copy.deepcopy(space)
    space.seed(seed)
    return space.sample()


def make_wrapper_chain(policy: Policy, env: Env) -> WrapperChain | None:
    """Return the chain of a run's wrappers, or None if they change neither observations nor actions."""
    assert policy.spec
    factories = [load_factory(code, "env.wrappers") for code in env.wrappers]
    reward_wrappers = gymnasium.RewardWrapper, gymnasium.vector.VectorRewardWrapper
    if all(issubclass(get_wrapper_class(factory) or object, reward_wrappers) for factory in factories):
        return None
    sample = policy.saved["raw_sample"] or _take_raw_sample(policy, env)
    env_spec = AgentSpec.from_state(sample["layout"]) if sample else _infer_unity_spec(policy.spec, env)
    states = [copies[0] for copies in policy.saved["wrappers"]] or [{} for _ in factories]
    try:
        chain = WrapperChain(factories, states, env_spec, policy.spec, is_per_env=env.backend == "gymnasium")
        return chain if chain.inspect(sample) else None
    except UserError:
        raise
    except Exception as error:  # User code can raise anything.
        raise needs_env_error(f"fail without the env ({type(error).__name__}: {error!s:.100})") from error


def _take_raw_sample(policy: Policy, env: Env) -> Tree | None:
    """Take one step of the env, for a policy that was saved without a sample."""
    if not (standalone := get_standalone_env(env)):
        return None
    envs.check_scene(standalone)
    with preserve_rng(), open_scene_for(standalone, policy, seed=0) as scene:
        scene.reset(0)
        scene.action_space.seed(0)
        actions = np.array([scene.action_space.sample()], np.float32)
        return raw_sample(scene, scene.step(actions).obs, actions)


def _infer_unity_spec(network: AgentSpec, env: Env) -> AgentSpec:
    """Infer a Unity agent's unwrapped spec from the wrapped one, for a run that has not saved it."""
    if env.backend != "Unity":
        raise needs_env_error("map between spaces that are not known")
    observed = Box(-np.inf, np.inf, (network.frame_size,), np.float32)
    acted = network.acted if network.branches else Box(-1, 1, (network.action_size,), np.float32)
    return network.stacked(1).reshaped(observed, acted, "The player")
