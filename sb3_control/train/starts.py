"""What the overrides ask for: a new run, one from another's weights, or the rest of a saved one."""

import math
from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser

from ..config.checks import check_solve_rule
from ..config.code import check_named_again, named_code, refuse_untrusted
from ..config.composition import groups_of
from ..config.effects import check_effective
from ..config.overrides import given, key_of
from ..config.resolve import (
    OPERATIONAL,
    POLICY_SHAPE,
    TASK,
    TASK_IN_A_PLAYER,
    changed,
    parse,
    resumed,
    with_one_critic,
)
from ..config.schema import Config, plain
from ..config.tree import Tree, defaults, flatten, merged, validate, within
from ..errors import UserError
from ..functions import is_same_task
from ..runs.directory import Run
from ..terminal import say
from ..tracking import wandb_account
from .earlier_runs import as_begun
from .session import train


def saved_choices(overrides: Sequence[str]) -> list[str]:
    """The algorithm and task of the run to go on from, unless the overrides name others."""
    by_key = {key_of(override): override for override in overrides}
    source = by_key.get("resume", by_key.get("init_from"))
    if not source or "experiment" in by_key:
        return []
    try:
        saved = Run(str(OverridesParser.create().parse_override(source).value())).config()
    except UserError:  # plan() reports it, unless this is a sweep over several
        return []
    return [f"{group}={name}" for group, name in groups_of(saved).items() if group not in by_key]


def plan(values: Tree, overrides: Sequence[str]) -> Config:
    """The config of the run that these composed values stand for."""
    if values.get("resume"):
        run = Run(str(values["resume"]))
        saved, values = run.checked_config(), as_begun(values, overrides, run.path)
        asked = validate(Config, values)
        wishes = _wishes(values, _keys(overrides, plain(saved)))
        config = resumed(saved, wishes | {"resume": asked.resume, "trust": asked.trust})
        check_named_again(config, flatten(plain(asked)), asked.trust)
    else:
        config = new_config(values, overrides)
    check_effective(config, map(key_of, overrides))
    return config


def with_account(config: Config, overrides: Sequence[str]) -> Config:
    """With what W&B's client knows of the project and the like, so that a resumed run finds its way back."""
    if config.resume:
        return config
    typed = {key.removeprefix("wandb.") for key in map(key_of, overrides) if within(key, ("wandb",))}
    return config.model_copy(update={"wandb": wandb_account.completed(config.wandb, typed)})


def launch(
    config: Config, directory: Path, callback: object = None, arguments: Sequence[str] | None = None
) -> Path:
    """Train a planned config. Return the run's directory, which for a resumed run is its own."""
    if not config.resume:
        train(config, directory, callback=callback, arguments=arguments)
        return directory
    run = Run(config.resume)
    resume(run, flatten(plain(config)), callback)
    return run.path


def check_place(config: Config, directory: str | Path) -> None:
    """For a directory that the user has named."""
    if config.resume and Path(directory).expanduser().resolve() != Path(config.resume).expanduser().resolve():
        raise UserError(
            f"A resumed run stays in {config.resume}. To go on in {directory}, copy it there first."
        )


def _keys(overrides: Sequence[str], saved: Tree) -> set[str]:
    """What the overrides set. A choice of the saved run's own ``algo`` or ``env`` file sets nothing."""
    same = {f"{group}={name}" for group, name in groups_of(saved).items()}
    return {key_of(override) for override in overrides if override not in same}


def _wishes(values: Tree, keys: set[str]) -> Tree:
    """What the overrides set. Of algo= and env= that is the identity only: the saved run has the rest."""
    implied = ["algo._target_"] if "algo" in keys else []
    if "env" in keys and values["env"]["id"]:
        implied += ["env.id", "env.name"]
    if "experiment" in keys:
        implied += [key for key in flatten(values) if not within(key, OPERATIONAL)]
    wishes = given([*(keys - {"algo", "env"}), *implied], values)
    if wishes.get("env.name") == "gym":  # such a run is named after its id
        del wishes["env.name"]
    return wishes


def resume(run: Run, wishes: Tree, callback: object = None) -> None:
    config, status = resumed(run.checked_config(), wishes), run.summary.get("status")
    check_named_again(config, wishes, wishes.get("trust") is True)
    if status in ("solved", "finished") and (more := _needed_to_go_on(config, run.summary)):
        advice = f"To go on, give {more}." if run.checkpoints() else "init_from= can start from its policy."
        say(f"{run.path} is {status} already: skipped. {advice}")
        return
    run.check_resumable()
    train(config, run.path, resume=True, callback=callback)


def _needed_to_go_on(config: Config, summary: Tree) -> str:
    """Nothing, while the run has budget left."""
    episodes, steps = summary.get("episodes", 0), summary.get("env_steps", 0)
    spent = {
        "stop_on_solve=false": summary.get("solved_episode") and config.stop_on_solve,
        "a larger budget (episodes=N)": episodes >= (config.most_episodes or math.inf),
        "a larger budget (max_env_steps=N)": steps >= (config.max_env_steps or math.inf),
    }
    return " and ".join(remedy for remedy, is_spent in spent.items() if is_spent)


def new_config(values: Tree, overrides: Sequence[str]) -> Config:
    values = with_one_critic(values, set(map(key_of, overrides)))
    if values.get("init_from"):
        values = merged(values, _inherited(Run(str(values["init_from"])), values, overrides))
    config = parse(values)
    check_solve_rule(config.env)
    return changed(config, {"env.name": config.env.id}) if config.env.name == "gym" else config


def _inherited(source: Run, values: Tree, overrides: Sequence[str]) -> Tree:
    """The settings that the source's weights depend on, but for those that the overrides set."""
    source.policy_path("last" if values.get("init_checkpoint") == "last" else "best")
    keys = _keys(overrides, plain(source.checked_config()))
    saved, ours, trust = flatten(source.config()), flatten(values), values.get("trust") is True
    wanted = ["algo.policy_kwargs.net_arch"]
    if trust and not keys & {"algo", "experiment", "algo._target_"}:
        wanted.append("algo._target_")
    same_algo = "algo._target_" in wanted or saved.get("algo._target_") == ours.get("algo._target_")
    wanted += [key for key in POLICY_SHAPE if same_algo or not within(key, ("algo",))]
    if not ours.get("env.wrappers"):
        wanted.append("env.wrappers")
    if ours.get("env.name") == "gym" and "env.id" not in keys:
        wanted += ["env.id", "env.name"]
    if "env.id" in wanted or is_same_task(saved.get("env.id"), ours.get("env.id")):
        wanted += _task_options(saved, ours, from_a_file=bool(keys & {"env", "experiment"}))
    typed = tuple(keys - {"algo", "env"})
    taken = {
        key: value for key, value in saved.items() if within(key, tuple(wanted)) and not within(key, typed)
    }
    if not trust:
        refuse_untrusted(
            {key: name for key, name in named_code(taken).items() if ours.get(key) != taken[key]}
        )
    return taken


def _task_options(saved: Tree, ours: Tree, from_a_file: bool) -> list[str]:
    """Those of the source that still hold. What another file of the user's choice sets comes first."""
    in_a_player = ours.get("env.executable") or ours.get("env.editor")
    options = [key for key in saved if within(key, TASK + TASK_IN_A_PLAYER * bool(in_a_player))]
    usual = flatten(defaults(Config))
    return [key for key in options if not from_a_file or ours.get(key) == usual.get(key)]
