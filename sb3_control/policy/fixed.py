"""Helpers play the agents of a Unity player that no learner's scene holds."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..config.commands import PolicyFile
from ..config.env import Env
from ..errors import UserError
from ..runs.directory import Run
from ..wrappers import ANY_OTHER, AgentSpec, Array, Decisions, FixedPolicy, PolicyAssignment
from .load import kind_of, read_policy
from .policy import Policy, PolicyState, check_actions, check_sizes


class FixedNetwork:
    """This keeps what the policy remembers of each life. A new ``policy`` takes over those lives."""

    def __init__(self, policy: Policy, deterministic: bool = False) -> None:
        self.policy = policy
        self._deterministic = deterministic
        self._states: dict[tuple[Hashable, int], PolicyState] = {}
        self._fitting: AgentSpec | None = None

    def act(self, player: Hashable, spec: AgentSpec, decisions: Decisions) -> Array:
        policy = self.policy
        self._check(spec)
        obs, masks = np.nan_to_num(decisions.obs), decisions.allowed if policy.takes_masks else None
        known = [self._states.get((player, agent)) for agent in decisions.ids]
        is_first = [state is None for state in known]
        actions, state = policy.predict(obs, _joined(known), is_first, self._deterministic, masks)
        for row, agent in enumerate(decisions.ids if state else ()):
            self._states[player, agent] = PolicyState(*(_of_row(part, row) for part in state or ()))
        return spec.to_flat_actions(actions).reshape(len(obs), -1)

    def _check(self, spec: AgentSpec) -> None:
        if spec is self._fitting:
            return
        own = self.policy.env_spec
        size = own.frame_size if own else self.policy.observation_size
        try:
            check_sizes(size, self.policy.action_size, spec)
            check_actions(self.policy, own or spec, spec)
        except UserError as error:
            raise UserError(f"env.others does not fit a behaviour that it plays. {error}") from None
        self._fitting = spec

    def forget(self, player: Hashable, ids: Sequence[int] | None = None) -> None:
        if ids is None:
            ids = [agent for owner, agent in self._states if owner is player]
        for agent in ids:
            self._states.pop((player, agent), None)


def _of_row(part: Any, row: int) -> Any:
    return None if part is None else part[row : row + 1]


def _joined(states: list[PolicyState | None]) -> PolicyState | None:
    """An agent without a state begins a life, so any will do for it."""
    some = next(filter(None, states), None)
    if some is None:
        return None
    filled = [state or some._replace(chains=[chain.fresh() for chain in some.chains]) for state in states]
    frames, chains, memory = zip(*filled, strict=True)
    return PolicyState(
        None if some.frames is None else np.concatenate(frames),
        [chain for own in chains for chain in own],
        None if some.memory is None else np.concatenate(memory),
    )


class RandomPolicy:
    """This draws evenly among the actions that are allowed."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def act(self, player: Hashable, spec: AgentSpec, decisions: Decisions) -> Array:
        count = len(decisions.ids)
        draws = self._rng.random((count, sum(spec.branches)))
        if decisions.allowed is not None:
            draws += decisions.allowed
        parts = np.split(draws, np.cumsum(spec.branches), axis=1)[:-1] if spec.branches else []
        choices = [part.argmax(axis=1, keepdims=True) for part in parts]
        return np.hstack([self._rng.uniform(-1, 1, (count, spec.continuous)), *choices])

    def forget(self, player: Hashable, ids: Sequence[int] | None = None) -> None:
        """It remembers nothing."""


def make_assignment(env: Env, seed: int, deterministic: bool = False) -> PolicyAssignment:
    """Return the cast of ``env.others``. A run of several behaviours plays each that it has."""
    sources = {ANY_OTHER: env.others} if isinstance(env.others, str) else env.others or {}
    helpers: dict[str, FixedPolicy] = {}
    for name, source in sources.items():
        if source == "random":
            helpers[name] = RandomPolicy(seed)
            continue
        path = Path(source).expanduser()
        paths = Run(path).behaviors() if kind_of(path) == "run" else {}
        if name != ANY_OTHER or not paths:
            paths = {name: paths.get(name.partition("?")[0], path)}
        helpers |= {name: FixedNetwork(_read(path), deterministic) for name, path in paths.items()}
    return PolicyAssignment(helpers)


def _read(path: Path) -> Policy:
    try:
        return read_policy(path, PolicyFile())
    except UserError as error:
        if "trust=true" not in str(error):
            raise
        raise UserError(f"env.others runs no code, and {path} needs some. Export it as ONNX first.") from None
