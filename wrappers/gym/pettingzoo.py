"""Adapter that presents PettingZoo's parallel envs as a ``Scene``, whose agents share one policy."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from ..errors import CannotRender, NotRepeatable, SceneError
from ..scene import Scene
from ..spec import AgentSpec
from ..step import Flags, Floats, Image, State, Step, unmask_empty_branches

_MASK = "action_mask"


class PettingZooScene(Scene):
    """Parallel envs with one slot for each of their ``possible_agents``.

    The slot of an agent that has died is empty until its env is reset, which happens when none is left.
    As for ``GymScene``, its state is the seed and the actions of each running episode.

    :param is_ours: whether closing the scene closes the envs
    """

    backend = "gymnasium"
    is_asynchronous = True

    def __init__(self, envs: Sequence[Any], is_ours: bool) -> None:
        first, self._envs, self._must_close = envs[0], envs, is_ours
        if hasattr(first, "agent_iter"):
            raise SceneError("This PettingZoo env takes turns. Give its parallel_env() instead.")
        self._names = list(first.possible_agents)
        spaces = [(first.observation_space(name), first.action_space(name)) for name in self._names]
        for name, own in zip(self._names, spaces, strict=True):
            if own != spaces[0]:
                raise SceneError(
                    f"The agents {self._names[0]} and {name} differ in their spaces, but share one policy. "
                    "SuperSuit's pad_observations_v0 and pad_action_space_v0 make them equal."
                )
        obs, infos = first.reset(seed=0)
        has_masks = any(
            isinstance(each, Mapping) and _MASK in each for each in (*obs.values(), *infos.values())
        )
        self.adopt(AgentSpec(*spaces[0], masked=has_masks and not isinstance(spaces[0][1], Box)))
        self.num_agents = len(envs) * len(self._names)
        self._obs = np.zeros((self.num_agents, self.agent_spec.frame_size), np.float32)
        self._masks = np.ones((self.num_agents, sum(self.agent_spec.branches)), bool)
        self._is_alive = np.zeros(self.num_agents, bool)
        self._rng = np.random.default_rng()
        self._seeds = [0] * len(envs)
        self._actions: list[list[Floats]] = [[] for _ in envs]

    def _get_slots(self, index: int) -> dict[Any, int]:
        return {name: index * len(self._names) + offset for offset, name in enumerate(self._names)}

    def _observe(self, index: int, obs: Mapping[Any, Any], infos: Mapping[Any, Any]) -> None:
        for name, slot in self._get_slots(index).items():
            self._is_alive[slot] = name in self._envs[index].agents
            if name in obs:
                self._obs[slot] = self.agent_spec.vector(obs[name])
                for source in (obs[name], infos.get(name)) if self.agent_spec.masked else ():
                    if isinstance(source, Mapping) and _MASK in source:
                        self._masks[slot] = np.hstack(list(source[_MASK]))

    def _reset_env(self, index: int, seed: int | None = None) -> None:
        self._seeds[index] = int(self._rng.integers(2**31)) if seed is None else seed
        self._actions[index] = []
        self._observe(index, *self._envs[index].reset(seed=self._seeds[index]))

    def reset(self, seed: int | None = None) -> Floats:
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        return self.restart(np.ones(self.num_agents, bool))[0]

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        is_reset = agents.reshape(len(self._envs), -1).any(axis=1)
        for index in np.flatnonzero(is_reset).tolist():
            self._reset_env(index)
        return self._obs.copy(), is_reset.repeat(len(self._names))

    def with_requests(self, step: Step) -> Step:
        spec = self.agent_spec
        masks = unmask_empty_branches(self._masks, spec.branches) if spec.masked else None
        return step._replace(waiting=~self._is_alive, vacant=~self._is_alive, masks=masks)

    def _step_env(self, index: int, actions: Floats, step: Step) -> None:
        """Step one env with the actions of its slots, and write its results into ``step``."""
        env, slots = self._envs[index], self._get_slots(index)
        self._actions[index].append(actions)
        by_name = dict(zip(self._names, self.agent_spec.to_env_actions(actions), strict=True))
        acting = list(env.agents)
        obs, rewards, terminated, _, infos = env.step({name: by_name[name] for name in acting})
        self._observe(index, obs, infos)
        for name in acting:
            slot = slots[name]
            step.reward[slot], step.terminated[slot] = rewards[name], terminated[name]
            step.truncated[slot] = not (terminated[name] or self._is_alive[slot])
            step.infos[slot].update(infos.get(name, {}))

    def _make_step(self) -> Step:
        step = Step.first(self._obs)._replace(infos=[{} for _ in self._obs], idle=~self._is_alive)
        return step._replace(terminated=step.terminated.copy())

    def step(self, actions: Floats) -> Step:
        step = self._make_step()
        for index, part in enumerate(np.split(self._clip(actions), len(self._envs))):
            self._step_env(index, part, step)
        final_obs = self._obs.copy()
        obs, _ = self.restart(np.repeat([not env.agents for env in self._envs], len(self._names)))
        return self.with_requests(step._replace(obs=obs, final_obs=final_obs))

    def get_state(self) -> State:
        actions = [np.array(each) for each in self._actions]
        return {
            "rng": self._rng.bit_generator.state,
            "seeds": list(self._seeds),
            "actions": actions,
            "obs": self._obs.copy(),
        }

    def set_state(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        for index, (seed, history) in enumerate(zip(state["seeds"], state["actions"], strict=True)):
            self._reset_env(index, seed)
            for actions in takewhile(lambda _: self._envs[index].agents, history):  # noqa: B023
                self._step_env(index, actions, self._make_step())
        if not np.array_equal(self._obs[self._is_alive], state["obs"][self._is_alive]):
            raise NotRepeatable("The env does not repeat an episode from its seed and actions.")
        self._obs = state["obs"].copy()

    def render(self) -> Image:
        frame = self._envs[0].render() if getattr(self._envs[0], "render_mode", None) == "rgb_array" else None
        if frame is None:
            raise CannotRender("This env renders no images (render_mode='rgb_array').")
        return np.array(frame)

    def close(self) -> None:
        for env in self._envs if self._must_close else ():
            env.close()
        self._must_close = False
