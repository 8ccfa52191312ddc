"""Measurements of a model's actions, values, dead units and gradients on a sample of its own steps.

They are taken during training or from a saved policy. A random policy provides the baseline score.
"""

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
from ..agents.base import split_actor_critic
from ..agents.checkpoint import preserve_rng, torch_settings
from ..agents.noise import BatchNoise
from ..agents.normalize import EPSILON
from ..agents.policies import ACTIVATIONS
from ..config.env import Env
from ..config.fields import Tree
from ..config.schema import Config
from ..envs import open_scene
from ..evaluation.episodes import play
from ..policy.load import build_saved_policy
from ..policy.policy import FunctionPolicy, open_scene_for
from ..policy.sb3_model import load_model
from ..wrappers import AgentSpec, Array, Flags, State, Stateful, compiled
from .metrics import MIN_RETURNS, Metrics

STEPS, AGENTS, SAMPLES = 512, 16, 256
"""Size of a trace: its steps, its maximum number of agents, and roughly its number of observations."""
AT_BOUND = 0.98
"""Absolute value, on a scale from -1 to 1, from which an action counts as saturated."""
DEAD_RANGE = 1e-4
"""Output range over the sample below which a unit counts as dead."""
RANDOM_EPISODES, MAX_RANDOM_STEPS = 20, 4000
"""Budget of the random policy, in agent episodes and in vector env steps."""
SEED = 2_000_003


class Sample(NamedTuple):
    """Transitions as the networks see them: normalized, scaled and discounted."""

    obs: Array
    actions: Array
    returns: Array
    """Discounted returns, NaN where too little of the future is known."""
    largest_reward: float
    rewarded: float
    """Fraction of the steps with a positive reward."""


@compiled
def _compute_returns(rewards: Array, done: Flags, terminated: Flags, gamma: float) -> Array:
    """Compute the discounted return that follows each step.

    A truncated or unfinished episode is assumed to continue at its mean reward. The return is NaN if
    more than half of the discount weight lies on such unknown steps.
    """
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


class Trace(Stateful):
    """Ring buffer of a few agents' latest steps. Observations and actions are subsampled."""

    state_fields = ("steps", "_largest", "obs", "actions", "rewards", "done", "terminated")
    _first_step = 0

    def __init__(self, model: BaseAlgorithm, num_agents: int) -> None:
        self.agents = min(num_agents, AGENTS)
        self.steps = 0
        self._largest = 0.0
        observation_size, action_size = flatdim(model.observation_space), get_action_dim(model.action_space)
        self._spec = AgentSpec(model.observation_space, model.action_space)
        self._stride = STEPS // 2 ** round(np.log2(SAMPLES / self.agents))
        self.obs = np.zeros((STEPS // self._stride, self.agents, observation_size), np.float32)
        self.actions = np.zeros((STEPS // self._stride, self.agents, action_size), np.float32)
        self.rewards = np.zeros((STEPS, self.agents))
        self.done, self.terminated = np.zeros((2, STEPS, self.agents), bool)

    def add(self, obs: Array, actions: Array, rewards: Array, done: Flags, terminated: Flags) -> None:
        row, agents = self.steps % STEPS, self.agents
        self.rewards[row] = rewards[:agents]
        self.done[row] = done[:agents]
        self.terminated[row] = terminated[:agents]
        if row % self._stride == 0:
            is_flat = isinstance(obs, np.ndarray) and obs.shape[1:] == self.obs.shape[2:]
            self.obs[row // self._stride] = (obs if is_flat else self._spec.vectors(obs))[:agents]
            self.actions[row // self._stride] = actions[:agents].reshape(agents, -1)
        self.steps += 1
        if row == STEPS - 1:  # The buffer is about to be overwritten.
            self._largest = self.largest_reward

    def set_state(self, state: State) -> None:
        if state["rewards"].shape == self.rewards.shape:
            super().set_state(state)
        else:  # The run resumes with another number of agents.
            self.steps = self._first_step = state["steps"]
            self._largest = state["largest"]

    @property
    def largest_reward(self) -> float:
        """Largest absolute reward of the whole run."""
        return max(self._largest, float(np.abs(self.rewards).max()))

    def sample(self, gamma: float) -> Sample:
        """Return the stored observations and actions, oldest first, with the returns that followed them."""
        rows = np.arange(max(self.steps - STEPS, self._first_step), self.steps) % STEPS
        returns = _compute_returns(self.rewards[rows], self.done[rows], self.terminated[rows], float(gamma))
        kept = rows % self._stride == 0
        obs, actions = (np.concatenate(each[rows[kept] // self._stride]) for each in (self.obs, self.actions))
        return Sample(
            obs, actions, returns[kept].ravel(), self.largest_reward, float(np.mean(self.rewards[rows] > 0))
        )


class GradientNorms:
    """Actor and critic gradient norms of one update, before clipping.

    Each hook removes itself when it fires, so other updates have no overhead.
    """

    def __init__(self, model: BaseAlgorithm) -> None:
        policy = model.policy
        if hasattr(getattr(policy, "mlp_extractor", None), "value_net"):
            actor, critic = split_actor_critic(policy)  # type: ignore[arg-type]
        else:
            actor, critic = (
                list(getattr(policy, name, nn.Module()).parameters()) for name in ("actor", "critic")
            )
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
                    self._hooks[name, index] = weight.register_hook(partial(self._add_gradient, name, index))

    def _add_gradient(self, name: str, index: int, gradient: Tensor | None) -> None:
        if gradient is not None and not torch.is_grad_enabled():  # Skip TRPO's inner gradients.
            self.norms[name] = math.hypot(self.norms.get(name, 0), gradient.norm().item())
            self._hooks.pop((name, index)).remove()

    def close(self) -> None:
        while self._hooks:
            self._hooks.popitem()[1].remove()


def probe(model: BaseAlgorithm, config: Config, sample: Sample) -> Metrics:
    """Measure a model's actions, values and hidden units on a sample.

    The model must be in evaluation mode. Neither it nor any random generator is changed.
    """
    obs, actions = (torch.as_tensor(each, device=model.device) for each in (sample.obs, sample.actions))
    if config.net.observations == "model":
        from ..agents.spaces import Unflatten

        obs = Unflatten(AgentSpec(model.observation_space, model.action_space), model.observation_space)(obs)
    with torch.no_grad(), preserve_rng():
        with _record_layers(model, config) as metrics:
            greedy = model.policy._predict(obs, deterministic=True)
            values = _predict_values(model, obs, actions)
        sampled, entropy = _sample_actions(model, obs)
    metrics |= _measure_actions(model, config, greedy.cpu().numpy(), sampled.cpu().numpy())
    metrics |= {} if entropy is None else {"actions/entropy": entropy.mean().item()}
    return metrics | _measure_values(values.cpu().numpy().astype(float), sample)


def _get_networks(model: BaseAlgorithm) -> dict[str, nn.Module]:
    policy = model.policy
    if isinstance(policy, ActorCriticPolicy):
        return {"actor": policy.mlp_extractor.policy_net, "critic": policy.mlp_extractor.value_net}
    return {"actor": policy.get_submodule("actor"), "critic": policy.get_submodule("critic.qf0")}


@contextlib.contextmanager
def _record_layers(model: BaseAlgorithm, config: Config) -> Iterator[Metrics]:
    """Record the size of the actor's input and the dead units of each hidden layer, within the block."""
    metrics: Metrics = {}

    def count_dead(name: str, _: nn.Module, __: object, output: Tensor) -> None:
        metrics[name] = ((output.amax(0) - output.amin(0)) < DEAD_RANGE).float().mean().item()

    def measure_input(_: nn.Module, __: object, output: Tensor) -> None:
        metrics["obs/largest"] = output.square().mean(0).sqrt().max().item()

    with contextlib.ExitStack() as hooks:
        for (role, network), widths in zip(_get_networks(model).items(), config.widths, strict=True):
            for number, layer in enumerate(_get_activations(network)[: len(widths)], start=1):
                hooks.enter_context(layer.register_forward_hook(partial(count_dead, f"dead/{role}_{number}")))
        actor: nn.Module = getattr(model.policy, "actor", model.policy)
        hooks.enter_context(actor.get_submodule("features_extractor").register_forward_hook(measure_input))
        yield metrics


def _get_activations(network: nn.Module) -> list[nn.Module]:
    """Return a network's activation layers, except those of its features extractor."""
    modules = (module for name, module in network.named_modules() if "features_extractor" not in name)
    return [module for module in modules if type(module) in ACTIVATIONS.values()]


def _predict_values(model: BaseAlgorithm, obs: Tensor, actions: Tensor) -> Tensor:
    """Return V(s), or Q(s, a) averaged over critics and quantiles."""
    if isinstance(model.policy, ActorCriticPolicy):
        return model.policy.predict_values(obs).flatten()
    values = model.policy.get_submodule("critic")(obs, actions)  # A tuple, or a tensor of quantiles.
    means: Tensor = (torch.cat(values, dim=1) if isinstance(values, tuple) else values).flatten(1).mean(1)
    return means


def _sample_actions(model: BaseAlgorithm, obs: Tensor) -> tuple[Tensor, Tensor | None]:
    """Sample actions from the policy, with an entropy estimate if it provides log probabilities."""
    if isinstance(model.policy, ActorCriticPolicy):
        actions, _, log_prob = model.policy(obs)
        return actions, -log_prob
    if action_log_prob := getattr(model.policy.actor, "action_log_prob", None):
        actions, log_prob = action_log_prob(obs)
        return actions, -log_prob
    return model.policy._predict(obs, deterministic=False), None


def _measure_actions(model: BaseAlgorithm, config: Config, greedy: Array, sampled: Array) -> Metrics:
    """Compare deterministic and sampled actions, on a scale from -1 to 1.

    For discrete actions, the noise is the fraction that sampling changes.
    """
    space = model.action_space
    if not isinstance(space, Box):
        return {"actions/noise": float(np.mean(greedy != sampled))}
    # Hybrid actions end with their discrete branches, which are left out.
    if branches := len(getattr(model.policy, "branches", ())):
        space = Box(space.low[:-branches], space.high[:-branches])
        greedy, sampled = greedy[:, :-branches], sampled[:, :-branches]
    greedy, sampled = greedy.reshape(len(greedy), -1), sampled.reshape(len(sampled), -1)
    if not model.policy.squash_output:
        low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
        half = np.where(high - low < 1e6, (high - low) / 2, np.nan)  # NaN if unbounded.
        greedy, sampled = ((each - low)[:, half > 0] / half[half > 0] - 1 for each in (greedy, sampled))
    if not greedy.size:
        return {}
    return {
        "actions/at_bounds": float(np.mean(np.abs(greedy) >= AT_BOUND)),
        "actions/size": float(np.abs(greedy).mean()),
        "actions/spread": float(greedy.clip(-1, 1).std(axis=0).mean()),
        "actions/noise": float(
            np.hypot(np.sqrt(np.mean((sampled - greedy) ** 2)), _get_noise_std(model, config))
        ),
    }


def _get_noise_std(model: BaseAlgorithm, config: Config) -> float:
    """Return the stationary std of the added action noise."""
    noise = config.noise
    correlation = min(1 - noise.theta, 0.999) if noise.kind == "ou" else 0
    std = noise.sigma * noise.schedule.factor(model.num_timesteps) / np.sqrt(1 - correlation**2)
    return 0.0 if noise.kind == "none" else float(std)


def _measure_values(values: Array, sample: Sample) -> Metrics:
    """Compare the critic's predictions with the returns that followed, where those are known."""
    known = np.isfinite(sample.returns)
    values, returns = (values[known], sample.returns[known]) if known.sum() > 1 else (values, None)
    metrics = {
        "value/predicted": float(values.mean()),
        "value/predicted_spread": float(values.std()),
        "value/rewarded": sample.rewarded,
        "value/largest_reward": sample.largest_reward,
    }
    if returns is not None:
        metrics |= {"value/returned": float(returns.mean()), "value/returned_spread": float(returns.std())}
    if returns is not None and returns.var() > 0:
        metrics["value/explained_variance"] = float(1 - (returns - values).var() / returns.var())
    return metrics


def run_random_policy(env: Env) -> list[float]:
    """Run a random policy on a separate env, and return its episode returns."""
    num_agents = RANDOM_EPISODES if env.builtin else 1
    overrides = {"num_agents": num_agents, "wrappers": [], "frame_stack": 1, "workers": 1}
    with preserve_rng(), open_scene(env.without_player().model_copy(update=overrides), SEED) as scene:
        space, rng = copy.deepcopy(scene.agent_spec.acted), np.random.default_rng(SEED)
        space.seed(SEED)
        if env.builtin:
            size = scene.agent_spec.action_size
            policy = FunctionPolicy(lambda obs: rng.uniform(-1, 1, (len(obs), size)))
        else:
            policy = FunctionPolicy(lambda _: np.array([space.sample()]))
        for steps, board in zip(count(1), play(scene, policy, SEED)):
            if len(board.episodes) * scene.num_agents >= RANDOM_EPISODES or steps == MAX_RANDOM_STEPS:
                break
    return list(board.recent) if env.builtin else [row.score for row in board.episodes]


def compute_random_baseline(returns: list[float]) -> Metrics:
    """Return the mean and std of a random policy's returns, or nothing if there are too few."""
    if len(returns) < MIN_RETURNS:
        return {}
    return {"score/random": fmean(returns), "score/random_spread": pstdev(returns)}


def measure_policy(config: Config, env: Env, saved: Tree) -> Metrics:
    """Run a saved policy with exploration for ``STEPS`` steps, and probe it on those."""
    model, scale = load_model(config, saved), _get_reward_scale(config, saved)
    model.num_timesteps = saved.get("env_steps", 0)
    env = env.model_copy(update={"num_agents": AGENTS if env.builtin else 1})
    with (
        preserve_rng(),
        torch_settings(1, SEED),
        open_scene_for(env, build_saved_policy(config, saved), SEED, images=False) as scene,
    ):
        vec_env, space = wrappers.SceneVecEnv(scene, None, scale), scene.action_space
        trace = Trace(model, vec_env.num_envs)
        noise = BatchNoise(config.noise, vec_env.num_envs, scene.agent_spec.action_size)
        noise.env_steps = model.num_timesteps
        vec_env.seed(SEED)
        obs: Any = vec_env.reset()
        for _ in range(STEPS):
            actions = stored = model.predict(obs)[0].reshape(vec_env.num_envs, *space.shape or ())
            if config.algo.off_policy and isinstance(space, Box):
                # As in SB3, noise is added to actions scaled to [-1, 1], and the critic takes those.
                stored = 2 * (actions - space.low) / (space.high - space.low) - 1
                stored = stored if config.noise.kind == "none" else (stored + noise()).clip(-1, 1)
                actions = space.low + (stored + 1) / 2 * (space.high - space.low)
            last_obs, (obs, rewards, done, _) = obs, vec_env.step(actions)
            trace.add(last_obs, stored, rewards, done, vec_env.last_step.terminated)
        metrics = probe(model, config, trace.sample(model.gamma))  # type: ignore[attr-defined]
    # A learned coefficient is not saved with the policy.
    if config.algo.off_policy and isinstance(config.algo.ent_coef, float):
        metrics["train/ent_coef"] = config.algo.ent_coef
    return metrics


def _get_reward_scale(config: Config, saved: Tree) -> float:
    """Return the factor that rewards were multiplied by when the policy was saved."""
    if not config.normalize.reward:
        return config.reward_scale
    std = np.sqrt(saved["normalizer"]["returns"]["var"] + EPSILON)
    return float(config.reward_scale * config.normalize.return_spread / std)
