"""A wrapper chain runs a run's wrappers without its task, so that a policy can take raw observations."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from .. import envs, wrappers
from ..agents.checkpoint import generators_kept, raw_sample
from ..config.code import bound
from ..config.env import Env
from ..config.fields import Tree
from ..errors import UserError
from ..wrappers import AgentSpec, Array, Factory, Flags, Floats, OfflineWrapper, State, class_of
from .policy import Policy, playable_env, scene_for

_PROBE_STEPS = 12
_SEEN_TO_MATCH = 0.02
"""A normaliser of the user's may have taken one more batch since the run's sample was made."""


class WrapperChain:
    """A chain serves one agent. It takes and gives flat rows.

    A wrapper that cannot run without the task is left out, as one that shapes rewards from the task's
    attributes is. The run's sample then tells whether the others do all that the run's wrappers did.

    :param task: the spec of the task itself
    :param network: the spec behind the wrappers
    :param around_copies: the wrappers before the first vector wrapper went around each copy of the task
    """

    has_memory = False
    """Whether the wrappers remember an episode's earlier steps. ``inspect`` finds that out."""

    def __init__(
        self,
        factories: Sequence[Factory],
        states: Sequence[State],
        task: AgentSpec,
        network: AgentSpec,
        around_copies: bool,
    ) -> None:
        self._arguments = factories, states, task, network, around_copies
        self.task = task
        self._stages: list[Any] = []
        self._is_whole = True
        observed, acted = task.observed, task.acted
        for factory, state in zip(factories, states, strict=True):
            around_copies = around_copies and not wrappers.is_vector(factory)
            if not around_copies:
                self._stages.append(wrappers.Flattening(observed, acted))
                observed, acted = self._stages[-1].observed, self._stages[-1].acted
            if stage := self._runnable(factory, observed, acted, state):
                self._stages.append(stage)
                observed, acted = stage.observed, stage.acted
        self._top = AgentSpec(observed, acted)
        self._columns = self._top.columns_for(network.stacked(1))
        self._last_action: Any = None

    def _runnable(self, factory: Factory, observed: Any, acted: Any, state: State) -> OfflineWrapper | None:
        if issubclass(class_of(factory) or object, gymnasium.RewardWrapper):
            return None
        try:
            stage = OfflineWrapper(factory, observed, acted, state)
            obs = _sample(observed)
            stage.reset(obs)
            stage.step(_sample(stage.acted), obs)
            stage.restore()
        except Exception:  # The user's code raises whatever it does.
            self._is_whole = False
            return None
        return stage

    def fresh(self) -> Self:
        """Return a chain for another agent."""
        return type(self)(*self._arguments)

    def restore(self) -> None:
        for stage in self._stages:
            stage.restore()

    def observe(self, row: Floats, is_first: bool = True) -> Floats:
        """Return what the network sees of a raw observation. ``is_first`` marks the first of a life."""
        obs = gymnasium.spaces.unflatten(self.task.observed, row)
        if is_first or self._last_action is None:
            for stage in self._stages:
                obs = stage.reset(obs)
        else:
            for stage, action in zip(self._stages, self._last_action, strict=True):
                obs = stage.step(action, obs)
        return self._top.vector(obs)[self._columns]

    def act(self, row: Array, has_memory: bool = False) -> Array:
        """Return the task's action for the network's. Both are a scene's rows.

        A wrapper passes an action on within its ``step``, before the next observation is known.
        So a wrapper with a memory takes this step on a copy, and takes it again in ``observe``.
        """
        action = self._top.to_env_actions(row[None])[0]
        self._last_action = []
        for stage in reversed(copy.deepcopy(self._stages) if has_memory else self._stages):
            self._last_action.insert(0, action)
            stage.step(action, stage.task.obs)
            action = stage.task.action
        return self.task.to_flat_actions(np.asarray(action)[None]).ravel()

    def observe_afresh(self, row: Floats) -> Floats:
        """Observe as a chain without a memory does, whatever was observed before."""
        self.restore()
        return self.observe(row)

    def act_afresh(self, row: Array, obs: Floats) -> Array:
        self.observe_afresh(obs)
        return self.act(row)

    def observe_batch(self, chains: Sequence[Self], obs: Floats, is_first: Flags) -> Floats:
        """Observe for all agents. Each has its own of ``chains`` if the wrappers have a memory."""
        if chains:
            agents = zip(chains, obs, is_first, strict=True)
            return np.array([chain.observe(row, first) for chain, row, first in agents])
        return np.array([self.observe_afresh(row) for row in obs])

    def act_batch(self, chains: Sequence[Self], rows: Array, obs: Floats) -> Array:
        if chains:
            agents = zip(chains, rows, strict=True)
            actions = [chain.act(np.ravel(row), has_memory=True) for chain, row in agents]
        else:
            actions = [self.act_afresh(np.ravel(row), seen) for row, seen in zip(rows, obs, strict=True)]
        return self.task.to_env_actions(np.array(actions))

    def inspect(self, sample: State | None) -> bool:
        """Return whether the chain changes anything, and set ``has_memory``.

        :param sample: a step of the run, with which the chain must agree
        """
        if sample and not sample["is_in_step"]:
            raise refusal("repeat or skip actions")
        with generators_kept(), np.errstate(all="ignore"):
            lived, inputs = self._probe(reward=0.0, restart=False)
            has_memory = not np.allclose(lived, self._probe(reward=0.0, restart=True)[0], equal_nan=True)
            is_repeatable = np.allclose(lived, self._probe(reward=0.0, restart=False)[0], equal_nan=True)
            paid = self._probe(reward=1.0, restart=False)[0]
        if is_repeatable and not np.allclose(lived, paid, equal_nan=True):
            raise refusal("need the task's rewards")
        is_checked = sample is not None and is_repeatable and not has_memory
        if sample and is_checked and not self._agrees_with(sample):
            raise refusal("need more of the task than its observations")
        if not (self._is_whole or is_checked):
            raise refusal("need the task itself")
        same_spaces = (self._top.observed, self._top.acted) == (self.task.observed, self.task.acted)
        self.has_memory = has_memory
        return has_memory or not (same_spaces and np.array_equal(lived, inputs))

    def _probe(self, reward: float, restart: bool) -> tuple[Array, Array]:
        """Play made-up steps. Return the chain's last observation and action, and then its own inputs."""
        self.restore()
        rng, spec = np.random.default_rng(0), self.task
        for stage in self._stages:
            stage.task.reward = reward
        for step in range(_PROBE_STEPS):
            row = spec.vector(_sample(spec.observed, step))
            if np.dtype(spec.observed.dtype or int).kind == "f":
                row *= 10 ** rng.uniform(-1, 6, len(row))  # A wrapper may only clip.
            is_last = step == _PROBE_STEPS - 1
            obs = self.observe(row, is_first=step == 0 or (restart and is_last))
            wanted = self._top.to_flat_actions(np.asarray(_sample(self._top.acted, step))[None]).ravel()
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
        return ours.shape == theirs.shape and np.allclose(ours, theirs, _SEEN_TO_MATCH, _SEEN_TO_MATCH)


def refusal(reason: str) -> UserError:
    return UserError(
        f"The run's wrappers {reason}, so its policy cannot act on raw observations alone. "
        "evaluate and enjoy play it behind those wrappers."
    )


def _sample(space: gymnasium.Space[Any], seed: int = 0) -> Any:
    space = copy.deepcopy(space)
    space.seed(seed)
    return space.sample()


def make_wrapper_chain(policy: Policy, env: Env) -> WrapperChain | None:
    assert policy.spec
    factories = [bound(code, "env.wrappers") for code in env.wrappers]
    reward_wrappers = gymnasium.RewardWrapper, gymnasium.vector.VectorRewardWrapper
    if all(issubclass(class_of(factory) or object, reward_wrappers) for factory in factories):
        return None
    sample = policy.saved["raw_sample"] or _new_sample(policy, env)
    task = AgentSpec.from_state(sample["layout"]) if sample else _players_spec(policy.spec, env)
    states = [copies[0] for copies in policy.saved["wrappers"]] or [{} for _ in factories]
    try:
        chain = WrapperChain(factories, states, task, policy.spec, around_copies=env.backend == "gymnasium")
        return chain if chain.inspect(sample) else None
    except UserError:
        raise
    except Exception as error:  # The user's code raises whatever it does.
        raise refusal(f"fail without the task ({type(error).__name__}: {error!s:.100})") from error


def _new_sample(policy: Policy, env: Env) -> Tree | None:
    """Take a step of the task, for a policy that was saved without one."""

    if not (playable := playable_env(env)):
        return None
    envs.check_scene(playable)
    with generators_kept(), scene_for(playable, policy, seed=0) as scene:
        scene.reset(0)
        scene.action_space.seed(0)
        actions = np.array([scene.action_space.sample()], np.float32)
        return raw_sample(scene, scene.step(actions).obs, actions)


def _players_spec(network: AgentSpec, env: Env) -> AgentSpec:
    """Work out a Unity agent's spec from that behind its wrappers, where the run has not saved it."""
    if env.backend != "Unity":
        raise refusal("stand between spaces that are not known")
    observed = Box(-np.inf, np.inf, (network.frame_size,), np.float32)
    acted = network.acted if network.branches else Box(-1, 1, (network.action_size,), np.float32)
    return network.stacked(1).reshaped(observed, acted, "The player")
