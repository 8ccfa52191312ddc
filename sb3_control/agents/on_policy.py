"""On-policy algorithms: PPO and A2C, and the rollout loop that they share."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import stable_baselines3 as sb3
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_wrapper

from ..wrappers import Array, Floats, State
from .base import AlgorithmMixin
from .fast_inference import Sampler, can_sample
from .recurrent import Memory, PolicyInputWrapper, get_memory
from .rollout_buffer import AsyncRolloutBuffer, LockstepRollout, evaluate_actions


class OnPolicyMixin(AlgorithmMixin, OnPolicyAlgorithm):
    """Rollout collection in which only the actor runs at each step, and the critic runs once at the end.

    With SB3's ``RolloutBuffer``, all agents act at every step. With an ``AsyncRolloutBuffer``, only those act
    that need an action, and a rollout lasts until it has ``n_steps * n_envs`` transitions.
    """

    evaluates_each_step = True
    """Whether to compute ``obs_tensor``, ``values`` and ``log_probs`` at each step, for callbacks to read."""
    between_steps: Callable[[], bool] | None = None
    """Hook that is called wherever a rollout can be saved. If it returns False, training ends."""
    rollout: AsyncRolloutBuffer | LockstepRollout | None = None
    """Rollout in progress, which the next call of ``collect_rollouts`` continues."""

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "between_steps", "rollout"]

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        self.rollout = None
        return super()._setup_learn(*args, **kwargs)

    def resume_rollout(self, state: State, is_reset: bool) -> None:
        """Continue a saved rollout. If the env ``is_reset``, its episodes are truncated first."""
        buffer = self.rollout_buffer
        rollout = buffer if isinstance(buffer, AsyncRolloutBuffer) else LockstepRollout(buffer, self)
        self.rollout = rollout if rollout.set_state(state) else None
        if self.rollout and is_reset:
            rollout.truncate(np.asarray(self._last_obs))
        if isinstance(buffer, AsyncRolloutBuffer):  # The state may be that of another number of agents.
            buffer.resize(self.n_envs)

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        """Fill the buffer as SB3 does. The local variables have SB3's names, since callbacks read them."""
        is_lockstep = type(rollout_buffer) is RolloutBuffer and can_sample(self.policy)
        if not (is_lockstep or isinstance(rollout_buffer, AsyncRolloutBuffer)):
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)

        self.policy.set_training_mode(False)
        if self.rollout is None:
            rollout_buffer.reset()
            if self.use_sde:
                self.policy.reset_noise(env.num_envs)
        callback.on_rollout_start()
        if self.rollout is None:
            self.rollout = LockstepRollout(rollout_buffer, self) if is_lockstep else cast(Any, rollout_buffer)
        rollout: Any = self.rollout

        actor = _Actor(self, env)
        actions = np.zeros((env.num_envs, *(self.action_space.shape or ())), self.action_space.dtype)
        n_steps = first_step = rollout.steps
        while not (rollout.is_due and n_steps > first_step):
            if self.between_steps and not self.between_steps():
                return False
            if self.use_sde and self.sde_sample_freq > 0 and n_steps % self.sde_sample_freq == 0:
                self.policy.reset_noise(env.num_envs)

            # Agents that need no action keep their last one, which the env ignores.
            obs, agents = np.asarray(self._last_obs), rollout.acting_agents(env)
            actions = actions.copy()
            if len(obs[agents]):
                actions[agents] = actor.act(obs, agents)
            if self.evaluates_each_step:
                obs_tensor = torch.as_tensor(obs, device=self.device)
                values, log_probs = evaluate_actions(self.policy, obs_tensor, actions)
            clipped_actions = self._clip_actions(actions)
            new_obs, rewards, dones, infos = env.step(clipped_actions)
            self.num_timesteps += env.num_envs

            callback.update_locals(locals())
            if not callback.on_step():
                return False
            self._update_info_buffer(infos, dones)
            n_steps += 1

            if is_lockstep:
                rollout.add_step(obs, actions, actor.noise, rewards, dones, infos)
            else:
                rollout.add_step(env, agents, obs, actions, rewards, dones, infos)
            self._last_obs = new_obs  # type: ignore[assignment]
            self._last_episode_starts = dones

        self.rollout = None
        if is_lockstep:
            values = rollout.finish(new_obs, dones)
        else:
            rollout.finish(self.policy, new_obs)
        callback.update_locals(locals())
        callback.on_rollout_end()
        return True

    def _clip_actions(self, actions: Array) -> Array:
        space = self.action_space
        if not isinstance(space, Box):
            return actions
        if self.policy.squash_output:
            return self.policy.unscale_action(actions)
        return np.asarray(np.minimum(np.maximum(actions, space.low), space.high))

    def train(self) -> None:
        if self.rollout_buffer.values.size > 1:  # Every step of a rollout may have been invalid.
            super().train()


class PPO(OnPolicyMixin, sb3.PPO):
    """PPO with separate actor and critic learning rates.

    With the option ``optim.target_kl``, the actor's learning rate adapts to the KL divergence of each update.

    :param policy: the policy class or its alias, such as ``"MlpPolicy"``
    :param env: the env to learn from, or its Gymnasium ID
    :param kwargs: the other arguments of ``stable_baselines3.PPO``

    Example:
        >>> from sb3_control.agents import PPO
        >>> model = PPO("MlpPolicy", "CartPole-v1", n_steps=16, batch_size=16)
        >>> model.learn(16).num_timesteps
        16
    """

    def train(self) -> None:
        super().train()
        self.adapt_to_kl()


class A2C(OnPolicyMixin, sb3.A2C):
    """A2C with separate actor and critic learning rates.

    :param policy: the policy class or its alias, such as ``"MlpPolicy"``
    :param env: the env to learn from, or its Gymnasium ID
    :param kwargs: the other arguments of ``stable_baselines3.A2C``

    Example:
        >>> from sb3_control.agents import A2C
        >>> model = A2C("MlpPolicy", "CartPole-v1", n_steps=8)
        >>> model.learn(16).num_timesteps
        16
    """


class _Actor:
    """Action sampler for one rollout, which also carries each agent's memory forward."""

    noise: Floats | None = None
    """Standard normal values behind the latest actions, if those are all continuous."""

    def __init__(self, model: OnPolicyMixin, env: VecEnv) -> None:
        self._policy = policy = model.policy
        self._sampler = Sampler(policy, model.colored_noise) if can_sample(policy) else None
        self._inputs = cast(PolicyInputWrapper, unwrap_vec_wrapper(env, PolicyInputWrapper))
        self._has_memory = get_memory(policy) is not None and bool(self._inputs)
        if self._has_memory:
            # A resumed run has the memory in its last observations only.
            self._inputs.network = cast(Memory, policy.features_extractor)
            self._inputs.memory[:] = self._inputs.layout.unpack(model._last_obs)[1]

    def act(self, obs: Floats, agents: Array | slice) -> Array:
        """Return actions for ``agents``, given the observations of all agents."""
        # gSDE has a noise matrix for each agent, so it needs all agents in the batch.
        batch, selected = (obs, agents) if self._policy.use_sde else (obs[agents], slice(None))
        if self._sampler:
            actions = self._sampler(batch, agents)
            self.noise = None if self._sampler.branches else self._sampler.noise
        else:
            with torch.inference_mode():
                obs_tensor = torch.as_tensor(batch, device=self._policy.device)
                actions = self._policy.get_distribution(obs_tensor).sample().cpu().numpy()[selected]
        if self._has_memory:
            self._inputs.memory[agents] = self._inputs.network.next_memory.cpu().numpy()[selected]
        return actions
