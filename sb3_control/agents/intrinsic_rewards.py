"""Intrinsic rewards (ICM, RND and GAIL), and the wrapper that adds them to an env's reward."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot, softplus

from ..config.schema import Config, Curiosity, Imitation
from ..wrappers import AgentSpec, Flags, Floats, Scene, SceneWrapper, Stateful, Step
from .imitation import Demos
from .layers import SensorEncoder, centers_and_scales, get_encoder_kwargs
from .normalize import ImageMeanStd, standardize

ICM_HIDDEN_SIZE = 256
GRADIENT_PENALTY = 10
ROUND_SIZE, EPOCHS, BATCH_SIZE = 512, 3, 128
"""The signals train on each round of ``ROUND_SIZE`` new transitions."""
MEAN_WINDOW = 128
"""Approximate number of transitions in the running mean of a centered signal."""
CLIP_OBS = 5.0


class Transitions(NamedTuple):
    """Batch of transitions with normalized observations, and actions from ``_encode_actions``."""

    obs: Tensor
    actions: Tensor
    next_obs: Tensor


class RewardSignal(nn.Module, ABC):
    """Network that computes a reward for transitions, and is trained on them."""

    name: str
    is_centered = True
    """Whether the recent mean reward is subtracted, so that agents do not avoid a goal that ends episodes."""

    def __init__(self, strength: float, learning_rate: float) -> None:
        super().__init__()
        self.strength = strength
        self.learning_rate = learning_rate

    @abstractmethod
    def reward(self, batch: Transitions) -> Tensor:
        """Return the reward of each transition, before it is scaled by ``strength``."""

    @abstractmethod
    def loss(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        """Return the total loss, and the part of it that is logged."""


def _encode_actions(actions: Floats, spec: AgentSpec) -> Tensor:
    """Return the continuous actions scaled to [-1, 1], followed by the discrete ones as one-hot vectors."""
    continuous, space = actions[:, : spec.continuous], spec.action_space
    if isinstance(space, Box):
        centers, scales = centers_and_scales(space)
        continuous = (continuous - centers[: spec.continuous]) / scales[: spec.continuous]
    discrete = torch.from_numpy(actions[:, spec.continuous :]).long()
    parts = [one_hot(discrete[:, k], size).float() for k, size in enumerate(spec.branches)]
    return torch.cat([torch.from_numpy(continuous), *parts], dim=1)


def _make_mlp(*widths: int) -> nn.Sequential:
    """Build linear layers with an activation between them, but none after the last."""
    modules: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        linear = nn.Linear(inputs, outputs)
        nn.init.kaiming_normal_(linear.weight, nonlinearity="linear")
        modules += [linear, nn.SiLU()]
    return nn.Sequential(*modules[:-1])


def _make_extractor(spec: AgentSpec) -> SensorEncoder:
    return SensorEncoder(spec.observation_space, **get_encoder_kwargs(spec, is_normalized=True))


def _make_encoder(spec: AgentSpec, widths: Sequence[int]) -> nn.Sequential:
    extractor = _make_extractor(spec)
    return nn.Sequential(extractor, _make_mlp(extractor.features_dim, *widths), nn.SiLU())


class ICM(RewardSignal):
    """Intrinsic Curiosity Module (Pathak et al., 2017).

    The reward is the error in predicting those features of the next observation that actions affect.
    """

    name = "curiosity"

    def __init__(self, spec: AgentSpec, settings: Curiosity) -> None:
        super().__init__(settings.icm, settings.learning_rate)
        self.sizes = [spec.continuous, *spec.branches]
        width = settings.net_arch[-1]
        self.encoder = _make_encoder(spec, settings.net_arch)
        self.next_features = _make_mlp(width + sum(self.sizes), ICM_HIDDEN_SIZE, width)
        self.action_between = _make_mlp(2 * width, ICM_HIDDEN_SIZE, sum(self.sizes))

    def _forward_error(self, before: Tensor, actions: Tensor, after: Tensor) -> Tensor:
        predicted: Tensor = self.next_features(torch.cat([before, actions], dim=1))
        return (predicted - after).square().sum(dim=1) / 2

    def reward(self, batch: Transitions) -> Tensor:
        """Return the forward model's error, capped as in ML-Agents so that the scaled reward is at most 1."""
        before, after = self.encoder(torch.cat([batch.obs, batch.next_obs])).chunk(2)
        return self._forward_error(before, batch.actions, after).clamp(max=1 / self.strength)

    def loss(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        before, after = self.encoder(torch.cat([batch.obs, batch.next_obs])).chunk(2)
        means, *logits = self.action_between(torch.cat([before, after], dim=1)).split(self.sizes, dim=1)
        continuous, *discrete = batch.actions.split(self.sizes, dim=1)
        squared_error = (means - continuous).square().sum(dim=1).mean()
        inverse: Tensor = squared_error + sum(map(cross_entropy, logits, discrete))
        forward = self._forward_error(before, batch.actions, after).mean()
        return 2 * forward + 8 * inverse, forward


class RND(RewardSignal):
    """Random Network Distillation (Burda et al., 2018).

    The reward is the error in predicting a fixed random network's output for the next observation.
    """

    name = "rnd"

    def __init__(self, spec: AgentSpec, settings: Curiosity) -> None:
        super().__init__(settings.rnd, settings.learning_rate)
        self.target = _make_encoder(spec, settings.net_arch).requires_grad_(False)
        self.predictor = _make_encoder(spec, settings.net_arch)

    def reward(self, batch: Transitions) -> Tensor:
        error: Tensor = self.predictor(batch.next_obs) - self.target(batch.next_obs)
        return error.square().sum(dim=1)

    def loss(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        loss = self.reward(batch).mean()
        return loss, loss


class GAIL(RewardSignal):
    """Generative Adversarial Imitation Learning (Ho and Ermon, 2016).

    The reward is high for steps that a discriminator takes for demonstrations. A gradient penalty keeps the
    norm of the logit's gradient near 1 between the agent's steps and the demonstrated ones.
    """

    name = "gail"
    is_centered = False

    def __init__(
        self, spec: AgentSpec, settings: Imitation, demos: Demos, normalize: Callable[[Floats], Tensor]
    ) -> None:
        super().__init__(settings.gail, settings.learning_rate)
        self._obs = demos.obs
        self._actions = _encode_actions(demos.actions, spec)
        self._normalize = normalize
        self._action_dim = self._actions.shape[1] if settings.gail_actions else 0
        self.features = _make_extractor(spec)
        self.discriminator = _make_mlp(self.features.features_dim + self._action_dim, *settings.net_arch, 1)

    def _get_inputs(self, obs: Tensor, actions: Tensor) -> Tensor:
        return torch.cat([self.features(obs), actions[:, : self._action_dim]], dim=1)

    def reward(self, batch: Transitions) -> Tensor:
        """Return -log(1 - D), where D is the discriminator's probability of a demonstration."""
        return softplus(self.discriminator(self._get_inputs(batch.obs, batch.actions))[:, 0].clamp(max=16))

    def loss(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        indices = np.random.randint(len(self._actions), size=len(batch.obs))
        agent = self._get_inputs(batch.obs, batch.actions)
        expert = self._get_inputs(self._normalize(self._obs.take(indices)), self._actions[indices])
        mixed = torch.lerp(agent, expert, torch.rand(len(agent), 1)).detach().requires_grad_()
        (gradient,) = torch.autograd.grad(self.discriminator(mixed).sum(), mixed, create_graph=True)
        penalty = ((gradient.square().sum(dim=1) + 1e-7).sqrt() - 1).square().mean()
        bce = softplus(self.discriminator(agent)) + softplus(-self.discriminator(expert))
        return bce.mean() + GRADIENT_PENALTY * penalty, bce.mean()


class IntrinsicRewards(Stateful):
    """The reward signals of a run, trained online on the transitions that they reward."""

    state_fields = ("_networks", "_optimizer", "_moments", "_round", "_metrics", "_obs", "_means")
    agent_fields = dict.fromkeys(("_obs", "_actions", "_needs_action"), 0)

    def __init__(self, scene: Scene, config: Config) -> None:
        self._spec = spec = scene.agent_spec
        imitation = config.imitation
        self._env_reward_weight = config.task_reward
        self._moments = ImageMeanStd(spec)
        self.signals: list[RewardSignal] = []
        if config.curiosity.icm:
            self.signals.append(ICM(spec, config.curiosity))
        if config.curiosity.rnd:
            self.signals.append(RND(spec, config.curiosity))
        if imitation.gail:
            demos = Demos(str(imitation.gail_demos or imitation.demos), spec)
            for indices in np.array_split(np.arange(len(demos)), 1 + len(demos) // (demos.batch_size + 1)):
                self._moments.update(demos.obs.take(indices))
            self.signals.append(GAIL(spec, imitation, demos, self._normalize))
        self._means = {signal.name: 0.0 for signal in self.signals if signal.is_centered}
        self._networks = nn.ModuleList(self.signals)
        groups = [{"params": signal.parameters(), "lr": signal.learning_rate} for signal in self.signals]
        self._optimizer = torch.optim.Adam(groups, fused=True) if groups else None
        self._obs = np.zeros((scene.num_agents, *scene.observation_space.shape), np.float32)
        self._actions = np.zeros((scene.num_agents, spec.action_size), np.float32)
        self._needs_action = np.ones(scene.num_agents, bool)
        self._round: list[list[Floats]] = []
        self._metrics: dict[str, tuple[float, int]] = {}

    def observe(self, step: Step) -> Step:
        """Store the observations that begin the next transitions, and return ``step`` unchanged."""
        self._obs = step.obs.copy()
        self._needs_action = ~step.each(step.waiting)
        return step

    def add_to(self, step: Step, actions: Floats) -> Step:
        """Return ``step`` with the intrinsic rewards added, and train the signals once a round is full."""
        self._actions[self._needs_action] = np.reshape(actions, self._actions.shape)[self._needs_action]
        reward = self._env_reward_weight * np.asarray(step.reward, float)
        if self.signals and (agents := self._get_valid_agents(step)).any():
            transitions = [self._obs[agents], self._actions[agents], step.final_obs[agents]]
            reward[agents] += self._compute_rewards(transitions)
            self._round.append(transitions)
            if sum(len(obs) for obs, _, _ in self._round) >= ROUND_SIZE:
                self._train()
        return self.observe(step)._replace(reward=reward, task_reward=step.raw_reward)

    def _get_valid_agents(self, step: Step) -> Flags:
        """Return a mask of the agents that completed an uninterrupted transition with finite observations."""
        is_finite = np.isfinite(self._obs).all(axis=1) & np.isfinite(step.final_obs).all(axis=1)
        return np.asarray(is_finite & ~step.idle & ~step.void)

    def _normalize(self, obs: Floats) -> Tensor:
        return torch.from_numpy(standardize(obs, self._moments.mean, self._moments.var, CLIP_OBS))

    def _make_batch(self, obs: Floats, actions: Floats, next_obs: Floats) -> Transitions:
        encoded = _encode_actions(actions, self._spec)
        return Transitions(self._normalize(obs), encoded, self._normalize(next_obs))

    @torch.no_grad()
    def _compute_rewards(self, transitions: list[Floats]) -> Floats:
        """Return the sum of the scaled and centered rewards, and update the running statistics."""
        self._moments.update(transitions[2])
        batch, total = self._make_batch(*transitions), np.zeros(len(transitions[0]))
        for signal in self.signals:
            rewards = signal.strength * signal.reward(batch).numpy()
            self._record(f"{signal.name}_reward", rewards.sum(), len(rewards))
            total += rewards
            if signal.name in self._means:
                weight = min(len(rewards) / MEAN_WINDOW, 1)
                self._means[signal.name] += weight * (rewards.mean() - self._means[signal.name])
                total -= self._means[signal.name]
        return total

    def _train(self) -> None:
        assert self._optimizer
        data = self._make_batch(*map(np.concatenate, zip(*self._round, strict=True)))
        self._round = []
        for _ in range(EPOCHS):
            for indices in torch.randperm(len(data.obs)).chunk(ROUND_SIZE // BATCH_SIZE):
                batch = Transitions(*(part[indices] for part in data))
                losses = [signal.loss(batch) for signal in self.signals]
                self._optimizer.zero_grad()
                torch.stack([total for total, _ in losses]).sum().backward()
                self._optimizer.step()
        for signal, (_, loss) in zip(self.signals, losses, strict=True):
            self._record(f"{signal.name}_loss", loss.item(), 1)

    def _record(self, name: str, total: float, count: int) -> None:
        old_total, old_count = self._metrics.get(name, (0.0, 0))
        self._metrics[name] = old_total + float(total), old_count + count

    def metrics(self, episode: int) -> dict[str, float]:
        """Return each signal's mean reward per step and mean loss since the last call."""
        metrics = {f"signal/{name}": total / count for name, (total, count) in self._metrics.items()}
        self._metrics.clear()
        return metrics


class IntrinsicRewardWrapper(SceneWrapper):
    """Wrapper that adds intrinsic rewards for any algorithm. Scores still use the env's own reward."""

    def __init__(self, scene: Scene, config: Config) -> None:
        super().__init__(scene)
        self.intrinsic_rewards = IntrinsicRewards(scene, config)

    def resize(self, num_agents: int) -> None:
        super().resize(num_agents)
        self.intrinsic_rewards.resize(num_agents)

    def begin(self, seed: int | None = None, agents: Flags | None = None) -> Step:
        return self.intrinsic_rewards.observe(self.scene.begin(seed, agents))

    def step(self, actions: Floats) -> Step:
        return self.intrinsic_rewards.add_to(self.scene.step(actions), actions)
