"""The settings of RL Zoo and of ``mlagents-learn``: we recognise them, and give our spelling."""

import re
from collections.abc import Iterator, Mapping

from .tree import Tree, flatten

_SAME_IN_THE_ZOO = (
    *("learning_rate", "gamma", "batch_size", "buffer_size", "learning_starts", "tau", "train_freq"),
    *("gradient_steps", "n_steps", "n_epochs", "gae_lambda", "clip_range", "ent_coef", "vf_coef"),
    *("max_grad_norm", "normalize_advantage", "use_sde", "sde_sample_freq", "policy_delay", "target_kl"),
)
ZOO = {
    "n_timesteps": "max_env_steps",
    "n_envs": "env.num_agents",
    "normalize": "normalize.obs normalize.reward",
    "frame_stack": "env.frame_stack",
    "noise_type": "noise.kind",
    "noise_std": "noise.sigma",
    "env_wrapper": "env.wrappers",
    "env_kwargs": "env.kwargs",
    "callback": "callbacks",
    "policy_kwargs": "algo.policy_kwargs",
} | {name: f"algo.{name}" for name in _SAME_IN_THE_ZOO}
ML_AGENTS = {
    "trainer_type": "algo",
    "max_steps": "max_env_steps",
    "learning_rate": "algo.learning_rate",
    "learning_rate_schedule": "optim.schedule.kind",
    "batch_size": "algo.batch_size",
    "buffer_size": "algo.buffer_size",
    "buffer_init_steps": "algo.learning_starts",
    "beta": "algo.ent_coef",
    "epsilon": "algo.clip_range",
    "lambd": "algo.gae_lambda",
    "num_epoch": "algo.n_epochs",
    "tau": "algo.tau",
    "gamma": "algo.gamma",
    "strength": "reward_scale",
    "normalize": "normalize.obs",
    "hidden_units": "algo.policy_kwargs.net_arch",
    "keep_checkpoints": "checkpoint.keep",
    "checkpoint_interval": "checkpoint.steps",
}
_NOISES = {"normal": "gaussian", "ornstein-uhlenbeck": "ou"}
_BY_HAND = ("env_wrapper", "env_kwargs", "callback", "policy_kwargs")
"""The Zoo writes these as Python."""
_MORE = "docs/coming-from.md has the rest."


def zoo_value(name: str, value: object) -> str | None:
    """What to write in place of a value of ``algo.NAME`` that is in the Zoo's spelling."""
    if not isinstance(value, str):
        return None
    if value.startswith("dict("):
        return (
            "that is Python, as in RL Zoo. Write algo.policy_kwargs.net_arch=[64,64] and net.activation=relu"
        )
    if not value.startswith("lin_"):
        return None
    if name == "learning_rate":
        return f"that is RL Zoo's linear schedule. Write {' '.join(_linear(value, 'STEPS'))}"
    return f"that is RL Zoo's schedule, which only learning rates have here. Write algo.{name}={value[4:]}"


def our_name(name: str) -> str | None:
    """A sentence about an option that is another tool's."""
    for tool, names in (("RL Zoo", ZOO), ("mlagents-learn", ML_AGENTS)):
        if name in names and not names[name].endswith(f".{name}"):
            return f"It is {tool}'s name for {names[name].replace(' ', ' and ')}."
    return None


def foreign_file(values: Tree) -> str | None:
    """What this file is, if it is another tool's, and the overrides for its first entry."""
    behaviors = values.get("behaviors")
    entries = behaviors if isinstance(behaviors, dict) else values
    blocks = {name: block for name, block in entries.items() if isinstance(block, dict)}
    for name, block in ({"its task": values} | blocks).items():
        if entries is behaviors or {"trainer", "trainer_type"} & set(block):
            if name in blocks:
                return _verdict("a trainer config of mlagents-learn", name, _from_ml_agents(block))
        elif {"n_timesteps", "n_envs"} & set(block):
            return _verdict("a hyperparameter file of RL Zoo", name, _from_zoo(block))
    return None


def _verdict(kind: str, entry: object, overrides: Iterator[str]) -> str:
    return f"{kind}. Our spelling for {entry!s:.60}: {' '.join(overrides):.1000}. {_MORE}"


def _from_zoo(block: Mapping[str, object]) -> Iterator[str]:
    for name, value in block.items():
        if name == "learning_rate" and str(value).startswith("lin_"):
            yield from _linear(str(value), _spelt(block.get("n_timesteps", "STEPS")))
        elif name == "normalize":
            for ours, theirs in zip(ZOO[name].split(), ("norm_obs", "norm_reward"), strict=True):
                is_off = value is False or re.search(rf"{theirs}\W+False", str(value))
                yield f"{ours}={_spelt(not is_off)}"
        elif name == "policy_kwargs" and (arch := re.search(r"net_arch\W+?(\[[\d, ]*\])", str(value))):
            yield f"algo.policy_kwargs.net_arch={arch[1].replace(' ', '')}"
        elif name in ZOO and name not in _BY_HAND:
            yield f"{ZOO[name]}={_NOISES.get(str(value), _spelt(value).removeprefix('lin_'))}"


def _from_ml_agents(block: Tree) -> Iterator[str]:
    ours = (item for item in flatten(block).items() if not re.search(r"curiosity|gail|rnd|cloning", item[0]))
    settings = {key.rpartition(".")[2]: value for key, value in ours}
    settings.setdefault("trainer_type", settings.get("trainer", "ppo"))
    for name, value in settings.items():
        if name == "hidden_units":
            layers = settings.get("num_layers", 2)
            value = [value] * (min(layers, 100) if isinstance(layers, int) else 2)
        if name == "buffer_size" and settings["trainer_type"] != "sac":
            continue  # a rollout, which algo.n_steps counts for each agent
        if name in ML_AGENTS:
            yield f"{ML_AGENTS[name]}={_spelt(value)}"
        if (name, value) == ("learning_rate_schedule", "linear"):
            yield f"optim.schedule.final=0 optim.schedule.steps={_spelt(settings.get('max_steps', 500_000))}"


def _linear(value: str, steps: str) -> Iterator[str]:
    yield f"algo.learning_rate={value.removeprefix('lin_')}"
    yield f"optim.schedule.kind=linear optim.schedule.final=0 optim.schedule.steps={steps}"


def _spelt(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_spelt, value))}]"
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).lower() if isinstance(value, bool) else str(value)
