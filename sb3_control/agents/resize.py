"""Growth of a model's vector env, for a Unity scene that gets more agents."""

from typing import Any

from stable_baselines3.common.type_aliases import TrainFreq
from stable_baselines3.common.vec_env import VecEnvWrapper

from ..config.fields import Tree
from ..wrappers import resize_rows


def resize_model(model: Any, num_agents: int, settings: Tree) -> None:
    """Append empty slots to the model's env. The model keeps all that it has learned and collected.

    Call it between two off-policy rollouts, or while an on-policy one is paused.

    :param settings: the algorithm's arguments that change with the number of agents, by name
    """
    env = model.env
    while isinstance(env, VecEnvWrapper):
        env.resize(num_agents)
        env.num_envs, env = num_agents, env.venv
    env.resize(num_agents)
    model.n_envs = num_agents
    for name in ("_last_obs", "_last_original_obs", "_last_episode_starts"):
        if (rows := getattr(model, name)) is not None:
            setattr(model, name, resize_rows(rows, num_agents))
    for noise in filter(None, (model.action_noise, model.colored_noise)):
        noise.resize(num_agents)

    spaces = model.observation_space, model.action_space
    kwargs = {"device": model.device, "n_envs": num_agents}
    if replay := getattr(model, "replay_buffer", None):
        if "train_freq" in settings:
            settings = settings | {"train_freq": TrainFreq(settings["train_freq"], model.train_freq.unit)}
        model.replay_buffer_kwargs["n_steps"] = settings.get("n_steps", replay.n_steps)
        vars(model).update({name: value for name, value in settings.items() if name != "n_steps"})
        model.replay_buffer = model.replay_buffer_class(
            model.buffer_size, *spaces, **kwargs, **model.replay_buffer_kwargs
        )
        model.replay_buffer.take_over(replay)
        return
    vars(model).update(settings)
    kwargs |= {"gamma": model.gamma, "gae_lambda": model.gae_lambda, **model.rollout_buffer_kwargs}
    state = model.rollout.get_state()
    model.rollout_buffer = model.rollout_buffer_class(model.n_steps, *spaces, **kwargs)
    model.resume_rollout(state, is_reset=False)
    if model.use_sde:
        model.policy.reset_noise(num_agents)
