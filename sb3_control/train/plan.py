"""Planning of a run: resolving its config, whether it is new, resumed or initialized from another run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from hydra.core.override_parser.overrides_parser import OverridesParser

from ..config.code import check_saved_code, find_code, refuse_untrusted
from ..config.compose import compose, infer_groups, to_tree
from ..config.fields import Role, Tree, defaults, flatten, is_under, merge, validate
from ..config.overrides import get_key, select_overridden
from ..config.resolve import for_behavior, parse, prefer_typed, resume_config, set_options
from ..config.schema import STANDARD_POLICIES, Config, get_env_keys, has_role, option_keys, to_dict
from ..config.validation import OUR_NETWORK_KEYS, check_effective, check_solve_rule
from ..envs import is_same_env
from ..errors import UserError
from ..runs.directory import Run, iter_configs
from ..runs.migrate import apply_original_defaults
from ..tracking import wandb_client
from ..wrappers import get_base_name
from .source import find_run, find_zip


@dataclass(frozen=True)
class Plan:
    """A run's resolved config, and the run that it resumes, if any."""

    config: Config
    resumed: Run | None = None
    """Run to resume."""
    saved: Config | None = None
    """Saved config of the resumed run."""
    is_reconfigured: bool = False
    """Whether ``config`` replaces the saved one. Any setting may then differ, as long as the weights fit."""

    @classmethod
    def of(cls, config: Config) -> Self:
        """Plan a run from a complete config. If it sets ``resume``, it must agree with that run."""
        if not config.resume:
            return cls(config)
        run, requested = Run(config.resume), flatten(to_dict(config))
        return cls.resuming(run, run.checked_config(), requested, requested)

    @classmethod
    def resuming(cls, run: Run, saved: Config, changes: Tree, requested: Tree) -> Self:
        """Plan to resume a run.

        :param changes: values to apply to the saved config, by dotted key
        :param requested: values that the user gave; code that they name again needs no ``trust``
        """
        config = resume_config(saved, changes)
        check_saved_code(config, requested, config.trust)
        return cls(config, run, saved)

    @classmethod
    def reconfiguring(cls, run: Run, config: Config) -> Self:
        """Plan to resume a run with a complete new config, as ``mlagents-learn --resume`` does.

        The algorithm and the networks must not change.
        """
        saved = run.checked_config()
        name = get_base_name(str(run.meta.get("behavior")))
        if not run.behaviors() and (kept := _get_kept_network(saved, for_behavior(config, name))):
            config = set_options(
                config,
                {f"behaviors.{name}.{key}": value for key, value in kept.items()}
                if name in config.behaviors
                else kept,
            )
        own = for_behavior(config, name)
        before, now = flatten(to_dict(saved)), flatten(to_dict(own))
        before["algo"], now["algo"] = saved.algo.name, own.algo.name
        fixed = (*option_keys(Role.NETWORK), "curiosity.net_arch", "imitation.net_arch")
        # With several behaviors, each child run is checked when it is planned.
        for key in () if run.behaviors() else ["algo", *(key for key in now if is_under(key, fixed))]:
            if before.get(key) != now[key]:
                raise UserError(f"The run has {key}={before.get(key)}, and cannot go on with {now[key]}.")
        return cls(config, run, saved, is_reconfigured=True)

    def of_behavior(self, name: str, run: Run) -> Self:
        """Plan one behavior of a resumed run. Changes to the parent run apply to it too."""
        if self.is_reconfigured:
            shared = {"env.behavior": name, "wandb": run.config()["wandb"]}
            return self.reconfiguring(run, set_options(for_behavior(self.config, name), shared))
        now = flatten(to_dict(for_behavior(self.config, name)))
        before = flatten(to_dict(for_behavior(self.saved or self.config, name)))
        changes = {key: value for key, value in now.items() if before.get(key) != value}
        return self.resuming(run, run.checked_config(), changes | {"trust": self.config.trust}, now)

    def with_wandb_settings(self, overrides: Sequence[str]) -> Self:
        """Add the W&B client's project settings, so that a later resume logs to the same project."""
        if self.resumed:
            return self
        typed = {key.removeprefix("wandb.") for key in map(get_key, overrides) if is_under(key, ("wandb",))}
        wandb = wandb_client.fill_from_client(self.config.wandb, typed)
        return replace(self, config=self.config.model_copy(update={"wandb": wandb}))

    def check_run_dir(self, directory: str | Path) -> None:
        """Refuse to resume a run in a directory other than its own."""
        if self.resumed and Path(directory).expanduser().resolve() != self.resumed.path.resolve():
            raise UserError(
                f"A resumed run stays in {self.config.resume}. To go on in {directory}, copy it there first."
            )

    def reason_to_skip(self) -> str | None:
        """Return a message if the run has ended and the config leaves it nothing to do, or else None."""
        run = self.resumed
        if run is None or run.summary.get("status") not in ("solved", "finished"):
            return None
        if paths := run.behaviors():
            reasons = [self.of_behavior(name, Run(path)).reason_to_skip() for name, path in paths.items()]
            return "\n".join(map(str, reasons)) if all(reasons) else None
        config = for_behavior(self.config, get_base_name(str(run.meta.get("behavior"))))
        if not (needed := _get_resume_advice(config, run.summary)):
            return None
        advice = f"To go on, give {needed}." if run.checkpoints() else "init_from= can start from its policy."
        return f"{run.path} is {run.summary['status']} already: skipped. {advice}"


def _get_kept_network(saved: Config, config: Config) -> Tree:
    """Return the settings of a run's networks that its trainer file does not express.

    They come from a checkpoint that it started from, or from the release that started it.
    """
    before, now = flatten(to_dict(saved)), flatten(to_dict(config))
    keys = ["net.attention", "net.observations", "algo.policy_kwargs.share_features_extractor"]
    keys += [] if saved.net.image_encoder else ["net.image_encoder"]
    keys += ["algo._target_"] if (saved.algo.name, config.algo.name) == ("ppo", "poca") else []
    return {key: before[key] for key in keys if key in before and before[key] != now.get(key)}


def get_saved_groups(overrides: Sequence[str]) -> list[str]:
    """Return the ``algo=`` and ``env=`` overrides of the run that ``resume`` or ``init_from`` names.

    A group that ``overrides`` already chooses is left out, and ``experiment=`` counts as choosing both.
    """
    by_key = {get_key(override): override for override in overrides}
    source = by_key.get("resume", by_key.get("init_from"))
    if not source or "experiment" in by_key:
        return []
    try:
        path = str(OverridesParser.create().parse_override(source).value())
        if model_zip := find_zip(path):
            from .from_zip import get_algorithm

            return ["experiment=none", *([] if "algo" in by_key else [f"algo={get_algorithm(model_zip)}"])]
        run = find_run(path)
        saved = run.config() if run else {"algo._target_": "PPO", "env.name": "unity"}
    except UserError:  # resolve() reports it, unless this is a sweep over several.
        return []
    return [f"{group}={name}" for group, name in infer_groups(saved).items() if group not in by_key]


def resolve(values: Tree, overrides: Sequence[str]) -> Plan:
    """Plan a run from the composed config values, and the overrides that produced them."""
    if values.get("resume"):
        run = Run(str(values["resume"]))
        saved = run.checked_config()
        values = apply_original_defaults(values, overrides, iter_configs(run.path))
        requested = validate(Config, values)
        changes = _get_changes(values, _get_set_keys(overrides, to_dict(saved)))
        changes |= {"resume": requested.resume, "trust": requested.trust}
        plan = Plan.resuming(run, saved, changes, flatten(to_dict(requested)))
    else:
        plan = Plan(new_config(values, overrides))
    check_effective(plan.config, (get_key(override) for override in overrides if override[0] != "~"))
    return plan


def _get_set_keys(overrides: Sequence[str], saved: Tree) -> set[str]:
    """Return the keys that the overrides set. Choosing the saved run's own ``algo`` or ``env`` sets none."""
    same = {f"{group}={name}" for group, name in infer_groups(saved).items()}
    return {get_key(override) for override in overrides if override not in same}


def _get_changes(values: Tree, keys: set[str]) -> Tree:
    """Return the values that ``keys`` change in a resumed run.

    ``algo=`` and ``env=`` only identify the algorithm and the env. The rest comes from the saved run.
    """
    implied = ["algo._target_"] if "algo" in keys else []
    if "env" in keys and values["env"]["id"]:
        implied += ["env.id", "env.name"]
    if "experiment" in keys:
        implied += [key for key in flatten(values) if not has_role(key, Role.RESUMABLE)]
    changes = select_overridden([*(keys - {"algo", "env"}), *implied], values)
    if changes.get("env.name") == "gym":  # Such a run is named after its id.
        del changes["env.name"]
    return changes


def _get_resume_advice(config: Config, summary: Tree) -> str:
    """Return what the user must give to continue, or an empty string if the run has budget left."""
    episodes, steps = summary.get("episodes", 0), summary.get("env_steps", 0)
    spent = {
        "stop_on_solve=false": summary.get("solved_episode") and config.stop_on_solve,
        "a larger budget (episodes=N)": episodes >= (config.most_episodes or math.inf),
        "a larger budget (max_env_steps=N)": steps >= (config.max_env_steps or math.inf),
    }
    return " and ".join(remedy for remedy, is_spent in spent.items() if is_spent)


def new_config(values: Tree, overrides: Sequence[str]) -> Config:
    """Return the config of a new run, including the settings that it inherits through ``init_from``."""
    values = prefer_typed(values, set(map(get_key, overrides)))
    inherited: Tree = {}
    if model_zip := find_zip(values.get("init_from")):
        inherited = _get_zip_settings(model_zip, values, overrides)
    elif values.get("init_from") and (source := find_run(str(values["init_from"]))):
        inherited = _get_inherited(source, values, overrides)
    if (flatten(values) | inherited).get("algo.policy", "MlpPolicy") not in STANDARD_POLICIES:
        values = _drop_our_networks(values, overrides)
    config = parse(merge(values, inherited))
    check_solve_rule(config.env)
    return set_options(config, {"env.name": config.env.id}) if config.env.name == "gym" else config


def _get_zip_settings(path: Path, values: Tree, overrides: Sequence[str]) -> Tree:
    """Return the settings of the model in an SB3 zip, except those that the overrides set."""
    from .from_zip import get_settings

    if values.get("trust") is not True:
        raise UserError(f"An SB3 zip runs code when it is opened. If you trust {path}, add trust=true.")
    typed = tuple(set(map(get_key, overrides)) - {"algo", "env"})
    return {key: value for key, value in get_settings(path, values).items() if not is_under(key, typed)}


def _drop_our_networks(values: Tree, overrides: Sequence[str]) -> Tree:
    """Remove what our own files say about the networks, so that a policy class has its own defaults."""
    groups = [f"{group}={name}" for group, name in infer_groups(values).items()]
    ours, default = flatten(to_tree(compose("config", groups))), flatten(defaults(Config))
    typed = tuple(set(map(get_key, overrides)) - {"algo", "env"})
    unchanged = [
        key for key, value in flatten(values).items() if ours.get(key) == value and not is_under(key, typed)
    ]
    values = merge(values, {key: default.get(key) for key in unchanged if is_under(key, OUR_NETWORK_KEYS)})
    arguments = values["algo"].get("policy_kwargs", {})
    values["algo"]["policy_kwargs"] = {
        k: v for k, v in arguments.items() if f"algo.policy_kwargs.{k}" not in unchanged
    }
    return values


def _get_inherited(source: Run, values: Tree, overrides: Sequence[str]) -> Tree:
    """Return the settings that the source's weights depend on, except those that the overrides set."""
    if not source.behaviors():
        source.policy_path("best")  # Raises if the source has no policy.
    keys = _get_set_keys(overrides, to_dict(source.checked_config()))
    saved, current, trust = flatten(source.config()), flatten(values), values.get("trust") is True
    wanted = ["algo.policy_kwargs.net_arch", "behaviors"]
    # The user's class is kept if it is trusted, and a library's if it goes with a policy of its own.
    keeps_class = (
        trust if "algo._target_" in find_code(saved) else source.checked_config().algo.has_own_policy
    )
    if keeps_class and not keys & {"algo", "experiment", "algo._target_"}:
        wanted.append("algo._target_")
    same_algo = "algo._target_" in wanted or saved.get("algo._target_") == current.get("algo._target_")
    wanted += [key for key in option_keys(Role.NETWORK) if same_algo or not is_under(key, ("algo",))]
    wanted += ["algo.policy", "replay.her"] if same_algo else []
    if not current.get("env.wrappers"):
        wanted.append("env.wrappers")
    if current.get("env.name") == "gym" and "env.id" not in keys:
        wanted += ["env.id", "env.name"]
    if "env.id" in wanted or is_same_env(saved.get("env.id"), current.get("env.id")):
        wanted += _get_env_options(saved, current, from_file=bool(keys & {"env", "experiment"}))
    # A behavior's own init_from only says where the source run began, so it is not inherited.
    sources = [key for key in saved if key.endswith((".init_from", ".init_checkpoint"))]
    excluded = (*(keys - {"algo", "env"}), *sources)
    taken = {key: saved[key] for key in saved if is_under(key, tuple(wanted)) and not is_under(key, excluded)}
    if not trust:
        new_code = {key: name for key, name in find_code(taken).items() if current.get(key) != taken[key]}
        refuse_untrusted(new_code)
    return taken


def _get_env_options(saved: Tree, current: Tree, from_file: bool) -> list[str]:
    """Return the keys of the source's env options that still apply.

    :param from_file: whether the user chose an env or experiment file, whose settings take precedence
    """
    is_unity = current.get("env.executable") or current.get("env.editor")
    if (saved.get("env.executable") or saved.get("env.editor")) and not is_unity:
        saved = {key: value for key, value in saved.items() if not is_under(key, ("env.reset_parameters",))}
    options = [key for key in saved if is_under(key, get_env_keys(bool(is_unity)))]
    default = flatten(defaults(Config))
    return [key for key in options if not from_file or current.get(key) == default.get(key)]
