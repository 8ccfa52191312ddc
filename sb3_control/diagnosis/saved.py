"""This module takes a reading of a saved policy, over a few hundred steps in which it explores."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from .. import agents, wrappers
from ..agents.noise import BatchNoise
from ..agents.normalize import EPSILON
from ..agents.process import generators_kept
from ..config.env import Env
from ..config.schema import Config
from ..config.tree import Tree
from ..policy.controller import scene_for
from ..policy.loaders.run import saved_policy
from .probe import probe
from .random_policy import SEED
from .reading import Reading
from .trace import AGENTS, STEPS, Trace


def reading_of(config: Config, env: Env, saved: Tree) -> Reading:
    model, scale = agents.load_model(config, saved), _reward_scale(config, saved)
    model.num_timesteps = saved.get("env_steps", 0)
    env = env.model_copy(update={"num_agents": AGENTS if env.task else 1})
    with (
        generators_kept(),
        agents.torch_settings(1, SEED),
        scene_for(env, saved_policy(config, saved), SEED, pictures=False) as scene,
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
