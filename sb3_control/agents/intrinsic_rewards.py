"""This transform adds the signals' rewards to a scene's, and trains the signals on its steps."""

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
from .layers import SensorEncoder, centers_and_scales, encoder_arguments
from .normalize import ImageMeanStd, standardize

# MERGED: A signal is a network that pays for transitions, and learns from them.


class Transitions(NamedTuple):
    """The observations are standardised, and the actions are as ``encoded`` gives them."""

    obs: Tensor
    actions: Tensor
    next_obs: Tensor


class Signal(nn.Module, ABC):
    name: str
    strength: float
    learning_rate: float
    is_centered = True
    """Its recent mean is subtracted. Otherwise an agent would avoid a goal that ends its episode."""

    @abstractmethod
    def reward(self, batch: Transitions) -> Tensor: ...

    @abstractmethod
    def loss(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        """Return the whole loss, and the part of it that is logged."""


def encoded(actions: Floats, spec: AgentSpec) -> Tensor:
    """Return the continuous actions on a scale from -1 to 1, and each choice one-hot."""
    continuous, space = actions[:, : spec.continuous], spec.action_space
    if isinstance(space, Box):
        centers, scales = centers_and_scales(space)
        continuous = (continuous - centers[: spec.continuous]) / scales[: spec.continuous]
    choices = torch.from_numpy(actions[:, spec.continuous :]).long()
    parts = [one_hot(choices[:, k], size).float() for k, size in enumerate(spec.branches)]
    return torch.cat([torch.from_numpy(continuous), *parts], dim=1)


def mlp(*widths: int) -> nn.Sequential:
    """Return linear layers, with an activation between each two."""
    modules: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        linear = nn.Linear(inputs, outputs)
        nn.init.kaiming_normal_(linear.weight, nonlinearity="linear")
        modules += [linear, nn.SiLU()]
    return nn.Sequential(*modules[:-1])


def features(spec: AgentSpec) -> SensorEncoder:
    return SensorEncoder(spec.observation_space, **encoder_arguments(spec, is_normalized=True))


def encoder(spec: AgentSpec, widths: Sequence[int]) -> nn.Sequential:
    first = features(spec)
    return nn.Sequential(first, mlp(first.features_dim, *widths), nn.SiLU())


# MERGED: These signals pay for surprise (Pathak et al., 2017) and for novelty (Burda et al., 2018).

HIDDEN = 256


class Icm(Signal):
    """It pays the error in predicting those features of the next observation that actions bear on."""

    name = "curiosity"

    def __init__(self, spec: AgentSpec, settings: Curiosity) -> None:
        super().__init__()
        self.strength = settings.icm
        self.learning_rate = settings.learning_rate
        self.sizes = [spec.continuous, *spec.branches]
        width = settings.net_arch[-1]
        self.encoder = encoder(spec, settings.net_arch)
        self.next_features = mlp(width + sum(self.sizes), HIDDEN, width)
        self.action_between = mlp(2 * width, HIDDEN, sum(self.sizes))

    def _error(self, before: Tensor, actions: Tensor, after: Tensor) -> Tensor:
        predicted: Tensor = self.next_features(torch.cat([before, actions], dim=1))
        return (predicted - after).square().sum(dim=1) / 2

    def reward(self, batch: Transitions) -> Tensor:
        """As in ML-Agents, a step is paid at most 1."""
        before, after = self.encoder(torch.cat([batch.obs, batch.next_obs])).chunk(2)
        return self._error(before, batch.actions, after).clamp(max=1 / self.strength)

    def loss(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        before, after = self.encoder(torch.cat([batch.obs, batch.next_obs])).chunk(2)
        means, *logits = self.action_between(torch.cat([before, after], dim=1)).split(self.sizes, dim=1)
        continuous, *choices = batch.actions.split(self.sizes, dim=1)
        inverse: Tensor = (means - continuous).square().sum(dim=1).mean() + sum(
            map(cross_entropy, logits, choices)
        )
        forward = self._error(before, batch.actions, after).mean()
        return 2 * forward + 8 * inverse, forward


class Rnd(Signal):
    """It pays the error in predicting what a fixed random network makes of the next observation."""

    name = "rnd"

    def __init__(self, spec: AgentSpec, settings: Curiosity) -> None:
        super().__init__()
        self.strength = settings.rnd
        self.learning_rate = settings.learning_rate
        self.target = encoder(spec, settings.net_arch).requires_grad_(False)
        self.predictor = encoder(spec, settings.net_arch)

    def reward(self, batch: Transitions) -> Tensor:
        error: Tensor = self.predictor(batch.next_obs) - self.target(batch.next_obs)
        return error.square().sum(dim=1)

    def loss(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        loss = self.reward(batch).mean()
        return loss, loss


# MERGED: This signal pays for steps that a discriminator takes for the demonstrations' (Ho and Ermon, 20

GRADIENT_PENALTY = 10


class Gail(Signal):
    """GAIL, with a penalty that holds the slope of the logit near 1 between the two kinds of step."""

    name = "gail"
    is_centered = False

    def __init__(
        self,
        spec: AgentSpec,
        settings: Imitation,
        demos: Demos,
        standard: Callable[[Floats], Tensor],
    ) -> None:
        super().__init__()
        self.strength = settings.gail
        self.learning_rate = settings.learning_rate
        self._obs = demos.obs
        self._actions = encoded(demos.actions, spec)
        self._standard = standard
        self._judged = self._actions.shape[1] if settings.gail_actions else 0
        self.features = features(spec)
        self.discriminator = mlp(self.features.features_dim + self._judged, *settings.net_arch, 1)

    def _inputs(self, obs: Tensor, actions: Tensor) -> Tensor:
        return torch.cat([self.features(obs), actions[:, : self._judged]], dim=1)

    def reward(self, batch: Transitions) -> Tensor:
        """This is -log(1 - D)."""
        return softplus(self.discriminator(self._inputs(batch.obs, batch.actions))[:, 0].clamp(max=16))

    def loss(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        rows = np.random.randint(len(self._actions), size=len(batch.obs))
        ours = self._inputs(batch.obs, batch.actions)
        theirs = self._inputs(self._standard(self._obs.take(rows)), self._actions[rows])
        between = torch.lerp(ours, theirs, torch.rand(len(ours), 1)).detach().requires_grad_()
        (slope,) = torch.autograd.grad(self.discriminator(between).sum(), between, create_graph=True)
        penalty = ((slope.square().sum(dim=1) + 1e-7).sqrt() - 1).square().mean()
        mistakes = softplus(self.discriminator(ours)) + softplus(-self.discriminator(theirs))
        return mistakes.mean() + GRADIENT_PENALTY * penalty, mistakes.mean()


# MERGED: This transform adds the signals' rewards to a scene's, and trains the signals on its steps.

ROUND, EPOCHS, BATCH = 512, 3, 128
"""After each round of so many transitions, the signals learn from them."""
MEAN_STEPS = 128
"""The mean of a centered signal follows about so many transitions."""
CLIP = 5.0


class IntrinsicRewards(Stateful):
    """The reward signals of a run, which learn from the steps that they reward."""

    state_fields = ("_networks", "_optimizer", "_moments", "_round", "_metrics", "_obs", "_means")

    def __init__(self, scene: Scene, config: Config) -> None:
        self._spec = spec = scene.agent_spec
        imitation = config.imitation
        self._weight = config.task_reward
        self._moments = ImageMeanStd(spec)
        self.signals: list[Signal] = []
        if config.curiosity.icm:
            self.signals.append(Icm(spec, config.curiosity))
        if config.curiosity.rnd:
            self.signals.append(Rnd(spec, config.curiosity))
        if imitation.gail:
            demos = Demos(str(imitation.gail_demos or imitation.demos), spec)
            for rows in np.array_split(np.arange(len(demos)), 1 + len(demos) // (demos.batch_size + 1)):
                self._moments.update(demos.obs.take(rows))
            self.signals.append(Gail(spec, imitation, demos, self._standard))
        self._means = {signal.name: 0.0 for signal in self.signals if signal.is_centered}
        self._networks = nn.ModuleList(self.signals)
        groups = [{"params": signal.parameters(), "lr": signal.learning_rate} for signal in self.signals]
        self._optimizer = torch.optim.Adam(groups, fused=True) if groups else None
        self._obs = np.zeros((scene.num_agents, *scene.observation_space.shape), np.float32)
        self._actions = np.zeros((scene.num_agents, spec.action_size), np.float32)
        self._asking = np.ones(scene.num_agents, bool)
        self._round: list[list[Floats]] = []
        self._metrics: dict[str, tuple[float, int]] = {}

    def observe(self, step: Step) -> Step:
        self._obs = step.obs.copy()
        self._asking = ~step.each(step.waiting)
        return step

    def add_to(self, step: Step, actions: Floats) -> Step:
        self._actions[self._asking] = np.reshape(actions, self._actions.shape)[self._asking]
        reward = self._weight * np.asarray(step.reward, float)
        if self.signals and (agents := self._learnable(step)).any():
            transitions = [self._obs[agents], self._actions[agents], step.final_obs[agents]]
            reward[agents] += self._pay(transitions)
            self._round.append(transitions)
            if sum(len(obs) for obs, _, _ in self._round) >= ROUND:
                self._learn()
        return self.observe(step)._replace(reward=reward, task_reward=step.own_reward)

    def _learnable(self, step: Step) -> Flags:
        is_finite = np.isfinite(self._obs).all(axis=1) & np.isfinite(step.final_obs).all(axis=1)
        return np.asarray(is_finite & ~step.idle & ~step.void)

    def _standard(self, obs: Floats) -> Tensor:
        return torch.from_numpy(standardize(obs, self._moments.mean, self._moments.var, CLIP))

    def _batch(self, obs: Floats, actions: Floats, next_obs: Floats) -> Transitions:
        return Transitions(self._standard(obs), encoded(actions, self._spec), self._standard(next_obs))

    @torch.no_grad()
    def _pay(self, transitions: list[Floats]) -> Floats:
        self._moments.update(transitions[2])
        batch, total = self._batch(*transitions), np.zeros(len(transitions[0]))
        for signal in self.signals:
            paid = signal.strength * signal.reward(batch).numpy()
            self._note(f"{signal.name}_reward", paid.sum(), len(paid))
            total += paid
            if signal.name in self._means:
                self._means[signal.name] += min(len(paid) / MEAN_STEPS, 1) * (
                    paid.mean() - self._means[signal.name]
                )
                total -= self._means[signal.name]
        return total

    def _learn(self) -> None:
        assert self._optimizer
        whole = self._batch(*map(np.concatenate, zip(*self._round, strict=True)))
        self._round = []
        for _ in range(EPOCHS):
            for rows in torch.randperm(len(whole.obs)).chunk(ROUND // BATCH):
                losses = [
                    signal.loss(Transitions(*(part[rows] for part in whole))) for signal in self.signals
                ]
                self._optimizer.zero_grad()
                torch.stack([whole_loss for whole_loss, _ in losses]).sum().backward()
                self._optimizer.step()
        for signal, (_, loss) in zip(self.signals, losses, strict=True):
            self._note(f"{signal.name}_loss", loss.item(), 1)

    def _note(self, name: str, total: float, count: int) -> None:
        old_total, old_count = self._metrics.get(name, (0.0, 0))
        self._metrics[name] = old_total + float(total), old_count + count

    def metrics(self, episode: int) -> dict[str, float]:
        """Return each signal's mean reward for a step, and its loss, since the last call."""
        figures = {f"signal/{name}": total / count for name, (total, count) in self._metrics.items()}
        self._metrics.clear()
        return figures


class IntrinsicRewardWrapper(SceneWrapper):
    """Add intrinsic rewards beneath any algorithm. Scores still come from the env's own reward."""

    def __init__(self, scene: Scene, config: Config) -> None:
        super().__init__(scene)
        self.intrinsic_rewards = IntrinsicRewards(scene, config)

    def begin(self, seed: int | None = None, agents: Flags | None = None) -> Step:
        return self.intrinsic_rewards.observe(self.scene.begin(seed, agents))

    def step(self, actions: Floats) -> Step:
        return self.intrinsic_rewards.add_to(self.scene.step(actions), actions)
