"""This transform adds the signals' rewards to a scene's, and trains the signals on its steps."""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor, nn

from ...config.schema import Config
from ...wrappers import Flags, Floats, Scene, SceneWrapper, State, Step, layers
from ..demos import Demos
from ..normalize import PictureMeanStd, standardise
from .curiosity import Icm, Rnd
from .gail import Gail
from .signal import Signal, Transitions, encoded

ROUND, EPOCHS, BATCH = 512, 3, 128
"""After each round of so many transitions, the signals learn from them."""
MEAN_STEPS = 128
"""The mean of a centered signal follows about so many transitions."""
CLIP = 5.0


class RewardSignals(SceneWrapper):
    """It goes beneath any algorithm. The task's own reward stays in the step, and makes the score."""

    def __init__(self, scene: Scene, config: Config) -> None:
        super().__init__(scene)
        spec, imitation = scene.agent_spec, config.imitation
        self._weight = config.task_reward
        self._moments = PictureMeanStd(spec)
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
        self._figures: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0])

    def start(self, seed: int | None = None) -> Step:
        step = self.scene.start(seed)
        self._see(step)
        return step

    def _see(self, step: Step) -> None:
        self._obs = step.obs.copy()
        self._asking = ~step.each(step.waiting)

    def step(self, actions: Floats) -> Step:
        self._actions[self._asking] = np.reshape(actions, self._actions.shape)[self._asking]
        step = self.scene.step(actions)
        reward = self._weight * np.asarray(step.reward, float)
        if self.signals and (agents := self._learnable(step)).any():
            transitions = [self._obs[agents], self._actions[agents], step.final_obs[agents]]
            reward[agents] += self._pay(transitions)
            self._round.append(transitions)
            if sum(len(obs) for obs, _, _ in self._round) >= ROUND:
                self._learn()
        self._see(step)
        return step._replace(reward=reward, task_reward=step.own_reward)

    def _learnable(self, step: Step) -> Flags:
        is_finite = np.isfinite(self._obs).all(axis=1) & np.isfinite(step.final_obs).all(axis=1)
        return np.asarray(is_finite & ~step.idle & ~step.void)

    def _standard(self, obs: Floats) -> Tensor:
        return torch.from_numpy(standardise(obs, self._moments.mean, self._moments.var, CLIP))

    def _batch(self, obs: Floats, actions: Floats, next_obs: Floats) -> Transitions:
        return Transitions(self._standard(obs), encoded(actions, self.agent_spec), self._standard(next_obs))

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
        self._figures[name][0] += float(total)
        self._figures[name][1] += count

    def take_figures(self) -> dict[str, float]:
        """Return each signal's mean reward for a step, and its loss, since the last call."""
        figures = {f"signal/{name}": total / count for name, (total, count) in self._figures.items()}
        self._figures.clear()
        return figures

    def get_learnt(self) -> State:
        """This is apart from the scene's state, which a Unity player does not have."""
        return {
            "networks": self._networks.state_dict(),
            "optimizer": self._optimizer and self._optimizer.state_dict(),
            "moments": [self._moments.mean, self._moments.var, self._moments.count],
            "round": self._round,
            "figures": dict(self._figures),
            "obs": self._obs,
            "means": self._means,
        }

    def set_learnt(self, state: State) -> None:
        self._networks.load_state_dict(state["networks"])
        if self._optimizer:
            self._optimizer.load_state_dict(state["optimizer"])
        self._moments.mean[:], self._moments.var[:], self._moments.count = state["moments"]
        self._round = state["round"]
        self._figures.update(state["figures"])
        self._obs = state["obs"]
        self._means = state["means"]


def with_signals(scene: Scene, config: Config) -> Scene:
    is_needed = (
        config.curiosity.icm or config.curiosity.rnd or config.imitation.gail or config.task_reward != 1
    )
    return RewardSignals(scene, config) if is_needed else scene


def signals_in(scene: Scene) -> RewardSignals | None:
    return next((layer for layer in layers(scene) if isinstance(layer, RewardSignals)), None)
