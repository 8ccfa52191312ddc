"""This module measures what a model's networks make of a sample of its own steps."""

import contextlib
import copy
import math
from collections.abc import Iterator
from functools import partial
from itertools import count
from statistics import fmean, pstdev
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box, flatdim
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import get_action_dim
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from .. import wrappers
from ..agents.checkpoint import generators_kept, torch_settings
from ..agents.noise import BatchNoise
from ..agents.normalize import EPSILON
from ..agents.optim import actor_and_critic_weights
from ..agents.policies import ACTIVATIONS
from ..config.env import Env
from ..config.fields import Tree
from ..config.schema import Config
from ..envs import open_scene
from ..evaluation.episodes import play
from ..policy.load import saved_policy
from ..policy.policy import Policy, scene_for
from ..policy.sb3_model import load_model
from ..wrappers import Array, Flags, State, compiled
from .metrics import FEWEST_RETURNS, Metrics

# MERGED: A trace keeps a few agents' latest steps, and gives the return that followed each.

STEPS, AGENTS, SAMPLES = 512, 16, 256
_STORED = ("obs", "actions", "rewards", "done", "terminated")


class Sample(NamedTuple):
    """These values are as the networks have them: normalised, scaled and discounted."""

    obs: Array
    actions: Array
    returns: Array
    """These are NaN where too little of the future is known."""
    largest_reward: float
    rewarded: float
    """This share of the steps has had a reward above 0."""


@compiled
def _returns(rewards: Array, done: Flags, terminated: Flags, gamma: float) -> Array:
    """A life that is cut off counts as going on at its mean reward, if half of the weight is known."""
    returns = np.full(rewards.shape, np.nan)
    for agent in range(rewards.shape[1]):
        total, unknown = 0.0, 1.0
        for step in range(len(rewards) - 1, -1, -1):
            if done[step, agent]:
                total, unknown = 0.0, 0.0 if terminated[step, agent] else 1.0
            total, unknown = rewards[step, agent] + gamma * total, gamma * unknown
            if unknown <= 0.5:
                returns[step, agent] = total / (1 - unknown)
    return returns


class Trace:
    """This is a ring of every reward, and of every few observations and actions."""

    def __init__(self, model: BaseAlgorithm, num_agents: int) -> None:
        self.agents = min(num_agents, AGENTS)
        self.steps = 0
        self._largest = 0.0
        observation_size, action_size = flatdim(model.observation_space), get_action_dim(model.action_space)
        self._stride = STEPS // 2 ** round(np.log2(SAMPLES / self.agents))
        self.obs = np.zeros((STEPS // self._stride, self.agents, observation_size), np.float32)
        self.actions = np.zeros((STEPS // self._stride, self.agents, action_size), np.float32)
        self.rewards = np.zeros((STEPS, self.agents))
        self.done, self.terminated = np.zeros((2, STEPS, self.agents), bool)

    def add(self, obs: Array, actions: Array, rewards: Array, done: Flags, terminated: Flags) -> None:
        row, few = self.steps % STEPS, self.agents
        self.rewards[row] = rewards[:few]
        self.done[row] = done[:few]
        self.terminated[row] = terminated[:few]
        if row % self._stride == 0:
            self.obs[row // self._stride] = obs[:few]
            self.actions[row // self._stride] = actions[:few].reshape(few, -1)
        self.steps += 1
        if row == STEPS - 1:
            self._largest = self.largest_reward

    @property
    def largest_reward(self) -> float:
        """This is the largest absolute reward of the whole run."""
        return max(self._largest, float(np.abs(self.rewards).max()))

    def sample(self, gamma: float) -> Sample:
        rows = np.arange(max(self.steps - STEPS, 0), self.steps) % STEPS
        returns = _returns(self.rewards[rows], self.done[rows], self.terminated[rows], float(gamma))
        kept = rows % self._stride == 0
        obs, actions = (np.concatenate(each[rows[kept] // self._stride]) for each in (self.obs, self.actions))
        return Sample(
            obs, actions, returns[kept].ravel(), self.largest_reward, float(np.mean(self.rewards[rows] > 0))
        )

    def get_state(self) -> State:
        return {"steps": self.steps, "largest": self._largest} | {
            name: getattr(self, name) for name in _STORED
        }

    def set_state(self, state: State) -> None:
        self.steps = state["steps"]
        self._largest = state["largest"]
        for name in _STORED:
            getattr(self, name)[...] = state[name]


# MERGED: This module measures the gradient norms of one update, before any clipping. Others pay nothing


class Gradients:
    def __init__(self, model: BaseAlgorithm) -> None:
        policy = model.policy
        if isinstance(policy, ActorCriticPolicy):
            actor, critic = actor_and_critic_weights(policy)
        else:
            actor = list(policy.get_submodule("actor").parameters())
            critic = list(policy.get_submodule("critic").parameters())
        self._weights = {"gradient/actor": actor, "gradient/critic": critic}
        self._hooks: dict[tuple[str, int], RemovableHandle] = {}
        self.norms: Metrics = {}

    def watch(self, known: Metrics) -> None:
        """Measure the next update of each network whose norm is not ``known``."""
        self.close()
        self.norms = dict(known)
        for name in self._weights.keys() - known.keys():
            for index, weight in enumerate(self._weights[name]):
                if weight.requires_grad:
                    self._hooks[name, index] = weight.register_hook(partial(self._take, name, index))

    def _take(self, name: str, index: int, gradient: Tensor | None) -> None:
        if gradient is not None and not torch.is_grad_enabled():  # Else it is one of TRPO's inner ones.
            self.norms[name] = math.hypot(self.norms.get(name, 0), gradient.norm().item())
            self._hooks.pop((name, index)).remove()

    def close(self) -> None:
        while self._hooks:
            self._hooks.popitem()[1].remove()


# MERGED: This module measures what a model's networks make of a sample of its own steps.

AT_BOUND = 0.98
STILL = 1e-4
"""A unit whose output varies less than this over the sample is dead."""


def probe(model: BaseAlgorithm, config: Config, sample: Sample) -> Metrics:
    """It changes neither the model, which must be in its acting mode, nor any generator."""
    obs, actions = (torch.as_tensor(each, device=model.device) for each in (sample.obs, sample.actions))
    with torch.no_grad(), generators_kept():
        with _watched(model, config) as reading:
            usual = model.policy._predict(obs, deterministic=True)
            values = _values(model, obs, actions)
        drawn, entropy = _draw(model, obs)
    reading |= _of_actions(model, config, usual.cpu().numpy(), drawn.cpu().numpy())
    reading |= {} if entropy is None else {"actions/entropy": entropy.mean().item()}
    return reading | _of_values(values.cpu().numpy().astype(float), sample)


def _networks(model: BaseAlgorithm) -> dict[str, nn.Module]:
    policy = model.policy
    if isinstance(policy, ActorCriticPolicy):
        return {"actor": policy.mlp_extractor.policy_net, "critic": policy.mlp_extractor.value_net}
    return {"actor": policy.get_submodule("actor"), "critic": policy.get_submodule("critic.qf0")}


@contextlib.contextmanager
def _watched(model: BaseAlgorithm, config: Config) -> Iterator[Metrics]:
    """Take the figures of the actor's input and of each hidden layer, as the block runs the networks."""
    reading: Metrics = {}

    def count_dead(name: str, _: nn.Module, __: object, output: Tensor) -> None:
        reading[name] = ((output.amax(0) - output.amin(0)) < STILL).float().mean().item()

    def measure_input(_: nn.Module, __: object, output: Tensor) -> None:
        reading["obs/largest"] = output.square().mean(0).sqrt().max().item()

    with contextlib.ExitStack() as hooks:
        for (role, network), widths in zip(_networks(model).items(), config.widths, strict=True):
            for number, layer in enumerate(_activations(network)[: len(widths)], start=1):
                hooks.enter_context(layer.register_forward_hook(partial(count_dead, f"dead/{role}_{number}")))
        actor: nn.Module = getattr(model.policy, "actor", model.policy)
        hooks.enter_context(actor.get_submodule("features_extractor").register_forward_hook(measure_input))
        yield reading


def _activations(network: nn.Module) -> list[nn.Module]:
    own = (module for name, module in network.named_modules() if "features_extractor" not in name)
    return [module for module in own if type(module) in ACTIVATIONS.values()]


def _values(model: BaseAlgorithm, obs: Tensor, actions: Tensor) -> Tensor:
    if isinstance(model.policy, ActorCriticPolicy):
        return model.policy.predict_values(obs).flatten()
    values = model.policy.get_submodule("critic")(obs, actions)  # This is a tuple, or a tensor of quantiles.
    means: Tensor = (torch.cat(values, dim=1) if isinstance(values, tuple) else values).flatten(1).mean(1)
    return means


def _draw(model: BaseAlgorithm, obs: Tensor) -> tuple[Tensor, Tensor | None]:
    """Return actions as the policy itself explores, and an estimate of its entropy."""
    if isinstance(model.policy, ActorCriticPolicy):
        actions, _, log_prob = model.policy(obs)
        return actions, -log_prob
    if draw := getattr(model.policy.actor, "action_log_prob", None):
        actions, log_prob = draw(obs)
        return actions, -log_prob
    return model.policy._predict(obs, deterministic=False), None


def _of_actions(model: BaseAlgorithm, config: Config, usual: Array, drawn: Array) -> Metrics:
    """Measure actions on a scale from -1 to 1. Of choices, the noise is the share that it changes."""
    space = model.action_space
    if not isinstance(space, Box):
        return {"actions/noise": float(np.mean(usual != drawn))}
    if branches := len(getattr(model.policy, "branches", ())):
        space = Box(space.low[:-branches], space.high[:-branches])
        usual, drawn = usual[:, :-branches], drawn[:, :-branches]
    usual, drawn = usual.reshape(len(usual), -1), drawn.reshape(len(drawn), -1)
    if not model.policy.squash_output:
        low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
        half = np.where(high - low < 1e6, (high - low) / 2, np.nan)  # The others are unbounded.
        usual, drawn = ((each - low)[:, half > 0] / half[half > 0] - 1 for each in (usual, drawn))
    if not usual.size:
        return {}
    return {
        "actions/at_bounds": float(np.mean(np.abs(usual) >= AT_BOUND)),
        "actions/size": float(np.abs(usual).mean()),
        "actions/spread": float(usual.clip(-1, 1).std(axis=0).mean()),
        "actions/noise": float(np.hypot(np.sqrt(np.mean((drawn - usual) ** 2)), _added_noise(model, config))),
    }


def _added_noise(model: BaseAlgorithm, config: Config) -> float:
    """Return the standard deviation at which the added noise settles."""
    noise = config.noise
    memory = {"none": 0, "gaussian": 0, "ou": min(1 - noise.theta, 0.999)}[noise.kind]
    std = noise.sigma * noise.schedule.factor(model.num_timesteps) / np.sqrt(1 - memory**2)
    return 0.0 if noise.kind == "none" else float(std)


def _of_values(values: Array, sample: Sample) -> Metrics:
    known = np.isfinite(sample.returns)
    values, returns = (values[known], sample.returns[known]) if known.sum() > 1 else (values, None)
    reading = {
        "value/predicted": float(values.mean()),
        "value/predicted_spread": float(values.std()),
        "value/rewarded": sample.rewarded,
        "value/largest_reward": sample.largest_reward,
    }
    if returns is not None:
        reading |= {"value/returned": float(returns.mean()), "value/returned_spread": float(returns.std())}
    if returns is not None and returns.var() > 0:
        reading["value/explained_variance"] = float(1 - (returns - values).var() / returns.var())
    return reading


# MERGED: This module says what a random policy scores.

LIVES, MOST_STEPS, SEED = 20, 4000, 2_000_003


def try_at_random(env: Env) -> list[float]:
    """Return the returns of some lives, on a scene of their own."""
    alone = {"num_agents": LIVES if env.builtin else 1, "wrappers": [], "frame_stack": 1, "workers": 1}
    with generators_kept(), open_scene(env.without_player().model_copy(update=alone), SEED) as scene:
        space, rng = copy.deepcopy(scene.agent_spec.acted), np.random.default_rng(SEED)
        space.seed(SEED)
        if env.builtin:
            policy = Policy.of_function(
                lambda obs: rng.uniform(-1, 1, (len(obs), scene.agent_spec.action_size))
            )
        else:
            policy = Policy.of_function(lambda _: np.array([space.sample()]))
        for steps, board in zip(count(1), play(scene, policy, SEED)):
            if len(board.episodes) * scene.num_agents >= LIVES or steps == MOST_STEPS:
                break
    return list(board.recent) if env.builtin else [row.score for row in board.episodes]


def random_baseline(returns: list[float]) -> Metrics:
    if len(returns) < FEWEST_RETURNS:
        return {}
    return {"score/random": fmean(returns), "score/random_spread": pstdev(returns)}


# MERGED: This module takes a reading of a saved policy, over a few hundred steps in which it explores.


def measure_policy(config: Config, env: Env, saved: Tree) -> Metrics:
    model, scale = load_model(config, saved), _reward_scale(config, saved)
    model.num_timesteps = saved.get("env_steps", 0)
    env = env.model_copy(update={"num_agents": AGENTS if env.builtin else 1})
    with (
        generators_kept(),
        torch_settings(1, SEED),
        scene_for(env, saved_policy(config, saved), SEED, images=False) as scene,
    ):
        arms, space = wrappers.SceneVecEnv(scene, None, scale), scene.action_space
        trace = Trace(model, arms.num_envs)
        noise = BatchNoise(config.noise, arms.num_envs, scene.agent_spec.action_size)
        noise.env_steps = model.num_timesteps
        arms.seed(SEED)
        obs: Any = arms.reset()
        for _ in range(STEPS):
            actions = stored = model.predict(obs)[0].reshape(arms.num_envs, *space.shape or ())
            if config.algo.off_policy and isinstance(space, Box):
                stored = 2 * (actions - space.low) / (space.high - space.low) - 1
                stored = stored if config.noise.kind == "none" else (stored + noise()).clip(-1, 1)
                actions = space.low + (stored + 1) / 2 * (space.high - space.low)
            before, (obs, rewards, done, _) = obs, arms.step(actions)
            trace.add(before, stored, rewards, done, arms.last_step.terminated)
        reading = probe(model, config, trace.sample(model.gamma))  # type: ignore[attr-defined]
    weight = config.algo.ent_coef  # One that was learnt is not in a policy's file.
    return reading | (
        {"train/ent_coef": weight} if config.algo.off_policy and isinstance(weight, float) else {}
    )


def _reward_scale(config: Config, saved: Tree) -> float:
    if not config.normalize.reward:
        return config.reward_scale
    std = np.sqrt(saved["normalizer"]["returns"]["var"] + EPSILON)
    return float(config.reward_scale * config.normalize.return_spread / std)
