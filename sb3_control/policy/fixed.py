"""Fixed policies, which control the agents of a Unity player that no learner controls."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..config.commands import PolicyFile
from ..config.env import Env
from ..errors import UserError
from ..runs.directory import Run
from ..wrappers import ANY_OTHER, AgentSpec, Array, Decisions, FixedPolicy, PolicyAssignment, get_base_name
from .load import get_source_kind, read_policy
from .policy import Policy, PolicyState, check_actions, check_sizes


class FixedNetwork:
    """``FixedPolicy`` that runs a ``Policy`` and keeps its state for each agent.

    Assigning a new ``policy`` keeps that state, so it takes over the episodes in progress.
    """

    def __init__(self, policy: Policy, deterministic: bool = False) -> None:
        self.policy = policy
        self._deterministic = deterministic
        self._states: dict[tuple[Hashable, int], PolicyState] = {}
        self._checked_spec: AgentSpec | None = None

    def act(self, player: Hashable, spec: AgentSpec, decisions: Decisions) -> Array:
        policy = self.policy
        self._check_spec(spec)
        obs, masks = np.nan_to_num(decisions.obs), decisions.allowed if policy.takes_masks else None
        states = [self._states.get((player, agent)) for agent in decisions.ids]
        is_first = [state is None for state in states]
        actions, state = policy.predict(obs, _batch_states(states), is_first, self._deterministic, masks)
        for row, agent in enumerate(decisions.ids if state else ()):
            self._states[player, agent] = PolicyState(*(_select_row(part, row) for part in state or ()))
        return spec.to_flat_actions(actions).reshape(len(obs), -1)

    def _check_spec(self, spec: AgentSpec) -> None:
        if spec is self._checked_spec:
            return
        policy_spec = self.policy.env_spec
        size = policy_spec.frame_size if policy_spec else self.policy.observation_size
        try:
            check_sizes(size, self.policy.action_size, spec)
            check_actions(self.policy, policy_spec or spec, spec)
        except UserError as error:
            raise UserError(f"env.others does not fit a behavior that it plays. {error}") from None
        self._checked_spec = spec

    def forget(self, player: Hashable, ids: Sequence[int] | None = None) -> None:
        if ids is None:
            ids = [agent for owner, agent in self._states if owner is player]
        for agent in ids:
            self._states.pop((player, agent), None)


def _select_row(part: Any, row: int) -> Any:
    return None if part is None else part[row : row + 1]


def _batch_states(states: list[PolicyState | None]) -> PolicyState | None:
    """Concatenate per-agent states. An agent without one starts an episode, so any placeholder will do."""
    known = next(filter(None, states), None)
    if known is None:
        return None
    filled = [state or known._replace(chains=[chain.clone() for chain in known.chains]) for state in states]
    frames, chains, memory = zip(*filled, strict=True)
    return PolicyState(
        None if known.frames is None else np.concatenate(frames),
        [chain for agent_chains in chains for chain in agent_chains],
        None if known.memory is None else np.concatenate(memory),
    )


class RandomPolicy:
    """``FixedPolicy`` that samples uniformly among the allowed actions."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def act(self, player: Hashable, spec: AgentSpec, decisions: Decisions) -> Array:
        count = len(decisions.ids)
        draws = self._rng.random((count, sum(spec.branches)))
        if decisions.allowed is not None:
            draws += decisions.allowed  # Lifts every allowed action above every masked one.
        parts = np.split(draws, np.cumsum(spec.branches), axis=1)[:-1] if spec.branches else []
        discrete = [part.argmax(axis=1, keepdims=True) for part in parts]
        return np.hstack([self._rng.uniform(-1, 1, (count, spec.continuous)), *discrete])

    def forget(self, player: Hashable, ids: Sequence[int] | None = None) -> None:
        """Do nothing, since there is no state."""


def make_assignment(env: Env, seed: int, deterministic: bool = False) -> PolicyAssignment:
    """Return the policy assignment of ``env.others``. A multi-behavior run plays each behavior it has."""
    sources = {ANY_OTHER: env.others} if isinstance(env.others, str) else env.others or {}
    policies: dict[str, FixedPolicy] = {}
    for name, source in sources.items():
        if source == "random":
            policies[name] = RandomPolicy(seed)
            continue
        path = Path(source).expanduser()
        paths = Run(path).behaviors() if get_source_kind(path) == "run" else {}
        if name != ANY_OTHER or not paths:
            paths = {name: paths.get(get_base_name(name), path)}
        policies |= {name: FixedNetwork(_read_untrusted(path), deterministic) for name, path in paths.items()}
    return PolicyAssignment(policies)


def _read_untrusted(path: Path) -> Policy:
    try:
        return read_policy(path, PolicyFile())
    except UserError as error:
        if "trust=true" not in str(error):
            raise
        raise UserError(f"env.others runs no code, and {path} needs some. Export it as ONNX first.") from None
