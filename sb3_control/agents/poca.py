"""MA-POCA: PPO for agents that cooperate in groups, and may die before their group is rewarded.

See Cohen et al. (2022), "On the Use and Misuse of Absorbing States in Multi-agent Reinforcement Learning".
"""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import create_mlp
from torch import Tensor, nn
from torch.nn import functional

from ..wrappers import AgentSpec, Array, Flags, Floats, Scene, SceneWrapper, State, Step, resize_rows
from . import mlagents
from .checkpoint import get_scene_env
from .encoders import SetAttention
from .fast_inference import step_optimizer
from .rollout_buffer import MAX_BATCH_ROWS, NONE, AsyncRolloutBuffer

CRITIC_WIDTH = 64
"""Width of the group's critic. Its cost grows with the square of this, times the size of a group."""
BASELINE_COEF = 0.5
"""Weight of the baseline's loss, relative to that of the value."""


def _find_mates(groups: Array, agents: Array) -> Flags:
    """Return for each of ``agents`` a mask of the other agents in its group."""
    is_mate: Flags = (groups[agents, None] == groups) & (groups != 0)
    is_mate[np.arange(len(agents)), agents] = False
    return is_mate


class GroupmateRewards(SceneWrapper):
    """Add the own rewards of an agent's groupmates to its reward, so that all of a group have one goal.

    An agent gets them with its next transition. Scores still use the env's own reward.
    """

    agent_fields = dict.fromkeys(("_groups", "_owed"), 0)

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._groups = np.zeros(scene.num_agents, int)
        """Group of each slot before the step."""
        self._owed = np.zeros(scene.num_agents)

    def _apply(self, step: Step) -> Step:
        if step.groups is None:
            return step
        groups, self._groups = self._groups, step.groups
        if step.group_reward is not None:
            own = np.nan_to_num(step.raw_reward - step.group_reward, posinf=0, neginf=0) * (groups != 0)
            index = np.unique(groups, return_inverse=True)[1]
            self._owed += np.bincount(index, own)[index] - own
        due = np.where(step.idle, 0, self._owed)
        self._owed = np.where(step.done | step.cut, 0, self._owed - due)
        return step._replace(reward=step.reward + due, task_reward=step.raw_reward)


class GroupCritic(nn.Module):
    """Critic of a group of any size, which gives both its value and an agent's counterfactual baseline.

    The value takes every member's observation. The baseline also takes the groupmates' actions, so the
    difference from the return is what the agent's own action has contributed.
    """

    def __init__(self, features_dim: int, spec: AgentSpec) -> None:
        super().__init__()
        self._continuous, self._branches = spec.continuous, spec.branches
        self.observed = nn.Linear(features_dim, CRITIC_WIDTH)
        self.acted = nn.Linear(features_dim + spec.continuous + sum(spec.branches), CRITIC_WIDTH)
        self.attention = SetAttention(CRITIC_WIDTH)
        self.head = nn.Sequential(*create_mlp(CRITIC_WIDTH + 1, 1, [CRITIC_WIDTH] * 2, nn.SiLU))

    def forward(self, features: Tensor, actions: Tensor, is_absent: Tensor) -> tuple[Tensor, Tensor]:
        """Return the values and the baselines. The second axis holds the agent, and then its groupmates."""
        discrete = zip(actions[:, 1:, self._continuous :].long().unbind(2), self._branches, strict=True)
        parts = [
            actions[:, 1:, : self._continuous].clamp(-1, 1),
            *(functional.one_hot(*pair) for pair in discrete),
        ]
        observed = self.observed(features)
        counterfactual = torch.cat([observed[:, :1], self.acted(torch.cat([features[:, 1:], *parts], 2))], 1)
        # Both sets go through the rest in one batch.
        is_absent = is_absent.float().repeat(2, 1)
        pooled = self.attention(functional.silu(torch.cat([observed, counterfactual])), is_absent)
        count = (1 - is_absent).sum(dim=1, keepdim=True)  # A mean does not show the size of the group.
        values, baselines = self.head(torch.cat([pooled, count.log()], dim=1)).reshape(2, -1)
        return values, baselines


class GroupRolloutBuffer(AsyncRolloutBuffer):
    """Rollout buffer that knows each entry's groupmates, and takes its advantages from a ``GroupCritic``.

    An agent that dies before its group has an heir: the entry of a groupmate that lives on. Its return goes
    on as the heir's does, which is what rewards a sacrifice. A rollout without groupmates is PPO's.
    """

    entry_fields = (*AsyncRolloutBuffer.entry_fields, "_mates", "_heirs")
    agent_fields = AsyncRolloutBuffer.agent_fields | {"_groups": 0}

    def __init__(self, *args: Any, critic: Any = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.critic = critic

    def _allocate(self, count: int, parts: int) -> None:
        super()._allocate(count, parts)
        self._groups = np.zeros(self.n_envs, int)
        self._mates = np.full((count, 0), NONE)
        """Entries of the groupmates, padded with ``NONE`` to the size of the largest group so far."""
        self._heirs = np.full(count, NONE)

    def _widen(self, width: int) -> None:
        if width > self._mates.shape[1]:
            self._mates = np.ascontiguousarray(resize_rows(self._mates.T, width, NONE).T)

    def set_state(self, state: State) -> bool:  # type: ignore[override]
        self._widen(state["_mates"].shape[1])
        self._groups = state["_groups"]
        return super().set_state(state)

    def get_state(self) -> State:
        return super().get_state() | {"_groups": self._groups}

    def acting_agents(self, env: Any) -> Array:
        if (groups := env.unwrapped.last_step.groups) is not None:
            self._groups = groups
        return super().acting_agents(env)

    def add_observations(self, agents: Array, obs: Floats) -> Array:
        entries = super().add_observations(agents, obs)
        current = self._pending.copy()
        current[agents] = entries
        mates = np.sort(np.where(_find_mates(self._groups, agents), current, NONE))[:, ::-1]
        self._widen(int((mates != NONE).sum(axis=1).max(initial=0)))
        self._mates[entries] = resize_rows(mates.T, self._mates.shape[1], NONE).T
        self._heirs[entries] = NONE
        return entries

    def add_outcomes(self, step: Step, rewards: Floats) -> None:
        is_outlived, has_acted = step.each(step.outlived), self._pending != NONE
        if len(dead := np.flatnonzero(is_outlived & has_acted)):
            candidates = _find_mates(self._groups, dead) & has_acted & ~is_outlived
            self._heirs[self._pending[dead]] = np.where(candidates, self._pending, NONE).max(axis=1)
        super().add_outcomes(step, rewards)

    @property
    def has_groups(self) -> bool:
        return bool((self._mates[: self.pos] != NONE).any())

    def finish(self, policy: ActorCriticPolicy, obs: Floats) -> None:
        self._features: list[Tensor] = []
        # The critic reads the actor's features, which are computed anyway, so it sees images and the memory.
        extractor = policy.pi_features_extractor
        with extractor.register_forward_hook(lambda _, __, features: self._features.append(features)):
            super().finish(policy, obs)

    def _evaluate(self, policy: ActorCriticPolicy) -> Floats:
        own_values = super()._evaluate(policy)
        self._inputs = torch.cat(self._features), self._to_tensor(self._actions[: self.pos])
        self._features.clear()
        if self.has_groups:
            with torch.no_grad():
                parts = np.array_split(np.arange(self.pos), 1 + self.pos // MAX_BATCH_ROWS)
                self._estimates = torch.cat([torch.stack(self._estimate(part)) for part in parts], dim=1)
        return own_values

    def _estimate(self, entries: Array) -> tuple[Tensor, Tensor]:
        members = self._to_tensor(np.hstack([entries[:, None], self._mates[entries]]))
        estimates: tuple[Tensor, Tensor] = self.critic(
            *(part[members] for part in self._inputs), members == NONE
        )
        return estimates

    def _compute_targets(self) -> tuple[Floats, Floats]:
        if not self.has_groups:
            return super()._compute_targets()
        rewards, successors = self._rewards.copy(), self._successors.copy()
        for entry in np.flatnonzero(self._heirs[: self.pos] != NONE)[::-1]:
            if self._usable[heir := self._heirs[entry]]:
                rewards[entry], successors[entry] = rewards[heir], successors[heir]
            else:
                successors[entry] = heir
        values, baselines = self._estimates.cpu().numpy()
        returns = (self._compute_gae(rewards, values, successors) + values)[self._entries]
        return returns, returns - baselines[self._entries]

    def compute_losses(self, batch: Array, epsilon: float) -> list[Tensor]:
        """Return the clipped losses of the value and the baseline, for these indices of transitions."""
        entries, returns = self._entries[batch], self._to_tensor(self.returns[batch])
        pairs = zip(self._estimate(entries), self._estimates[:, entries], strict=True)
        return [mlagents.clipped_value_loss(new, old, returns, epsilon) for new, old in pairs]


class POCA(mlagents.PPO):
    """MA-POCA, which trains PPO's policy on the advantages of a ``GroupCritic``.

    Only training needs that critic, so a saved policy is the same as PPO's.
    """

    scene_wrapper = GroupmateRewards
    async_buffer_class = GroupRolloutBuffer
    group_critic: GroupCritic | None = None

    def _setup_model(self) -> None:
        super()._setup_model()
        if isinstance(self.rollout_buffer, GroupRolloutBuffer):  # Otherwise the model only acts.
            spec = get_scene_env(self).scene.agent_spec
            self.group_critic = GroupCritic(self.policy.features_dim, spec).to(self.device)
            self.group_optimizer = torch.optim.Adam(self.group_critic.parameters(), fused=True)
            self.rollout_buffer.critic = self.rollout_buffer_kwargs["critic"] = self.group_critic

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, tensors = super()._get_torch_save_params()
        return state_dicts + (["group_critic", "group_optimizer"] if self.group_critic else []), tensors

    def train(self) -> None:
        super().train()
        buffer = self.rollout_buffer
        if not (isinstance(buffer, GroupRolloutBuffer) and buffer.has_groups and len(buffer.returns)):
            return
        self.group_optimizer.param_groups[0]["lr"] = self.policy.optimizer.param_groups[1]["lr"]
        epsilon = self.clip_range(self._current_progress_remaining)  # type: ignore[operator]
        count, history = len(buffer.returns), []
        for _ in range(self.n_epochs):
            for batch in np.array_split(np.random.permutation(count), max(count // self.batch_size, 1)):
                value_loss, baseline_loss = buffer.compute_losses(batch, epsilon)
                history.append([value_loss.item(), baseline_loss.item()])
                self.group_optimizer.zero_grad()
                (value_loss + BASELINE_COEF * baseline_loss).backward()
                step_optimizer(self.group_optimizer)
        for name, loss in zip(("value_loss", "baseline_loss"), np.mean(history, axis=0), strict=True):
            self.logger.record(f"train/{name}", loss)
