"""A search goes from composed options to a winner, and says how it proceeds."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from ..config.code import named_code
from ..config.commands import Tune
from ..config.compose import choices, groups_of
from ..config.fields import Role, Tree, flatten, merged, validate, within
from ..config.overrides import key_of, literally
from ..config.resolve import changed
from ..config.schema import Config, has_role, plain
from ..config.yaml_file import as_yaml
from ..envs import EnvFunction, bind
from ..errors import UserError
from ..runs.directory import configs_in
from ..runs.migrate import as_begun
from ..train.plan import Plan, new_config
from ..utils import files
from ..utils.terminal import command, path_argument, say
from .measure import has_learned
from .space import Space, check_searchable, parse_space, switched_off

# MERGED: This module writes a study's best settings as an experiment file.


def check_room(study: Path) -> None:
    """Refuse a directory, other than a study's, that has a file of one of our names."""
    files.check_writable(study / "study.db")
    ours = ("experiment/winner.yaml", "algo/winner.yaml", "trials.csv", "history.png", "importance.png")
    for name in () if (study / "study.db").exists() else ours:
        if (study / name).exists():
            raise UserError(f"{study / name} is not from a study there. Choose another study=DIR.")


def write_winner(config: Config, study: Path, origin: str) -> None:
    """Every setting that shapes learning, since an experiment inherits none of the tuned ones."""
    values = plain(config)
    settings = {
        key: literally(value) for key, value in flatten(values).items() if _shapes_learning(key, value)
    }
    groups = groups_of(values)
    if "algo._target_" in named_code(values) or groups.get("algo") != config.algo.name:
        groups["algo"] = "winner"  # No file of ours has this class's arguments.
        _write(study / "algo/winner.yaml", {"_target_": config.algo.target})
    defaults = [{f"override /{group}": name} for group, name in groups.items()]
    _write(
        study / "experiment/winner.yaml",
        {"defaults": defaults, **merged({}, settings)},
        f"# @package _global_\n# {origin}\n",
    )


def _shapes_learning(key: str, value: object) -> bool:
    if key in ("env.executable", "env.time_scale", "callbacks"):
        return bool(value)
    return not has_role(key, Role.RESUMABLE | Role.LABEL)


def _write(path: Path, values: Tree, header: str = "") -> None:
    files.write_output(path, header + as_yaml(values), files.ANY)


# MERGED: A search goes from composed options to a winner, and says how it proceeds.

if TYPE_CHECKING:
    from .study import Search

EPISODES = 10
"""A trial that is given no budget has so many."""


@dataclass(frozen=True)
class Tuning:
    """This is the outcome of a search."""

    path: Path
    """This is the study's directory."""
    settings: Tree
    """The winner has these values. They are empty if no trial beat the starting settings."""
    config: Config = field(repr=False)
    """This is the winner's whole config, with the budget of a trial."""
    trials: list[Tree] = field(repr=False)
    """These are the rows of ``trials.csv``, best first."""


def tune(values: Tree, typed: list[str], env: EnvFunction | None) -> Tuning:
    """``values`` are composed from ``conf/tune.yaml`` under the overrides that were ``typed``."""
    given = {key: values.pop(key) for key in Tune.model_fields}
    if "objective" not in map(key_of, typed) and given["objective"] == Tune().objective:
        del given["objective"]  # A study that has begun keeps its own.
    options = validate(Tune, given)
    if values["resume"]:
        raise UserError("A search starts new runs, so it takes no resume=. init_from= gives them weights.")
    if "seed" in map(key_of, typed):
        raise UserError("A search trains every trial on several seeds. Give them as seeds=[1,2].")
    base = new_config(values, typed)
    name = re.sub(r"[^\w.-]", "-", f"tune_{base.env.name}_{base.algo.name}")
    directory = Path(options.study or f"outputs/{name}").expanduser()
    base = new_config(as_begun(values, typed, configs_in(directory), also=("episodes",)), typed)
    if not (base.episodes or base.max_env_steps):
        base = changed(base, {"episodes": EPISODES})
    space = _space(options, base, typed)
    check_room(directory)
    bind(base.env, env)
    from . import results
    from .study import Search

    search = Search(Plan(base).with_wandb_settings(typed).config, space, options, directory)
    if not (directory / "experiment/winner.yaml").exists():
        write_winner(base, directory, "The starting settings, until a trial beats them.")
    search.run(lambda trial: say(results.describe(trial)))
    if not search.best:
        raise UserError(f"No trial of the study in {directory} is complete.")
    keys = list(search.dimensions)
    say(f"\n{results.table(results.ranked(search.study), keys)}")
    say(f"Wrote {', '.join(results.write(search.study, keys, directory))} in {directory}.\n")
    settings = _conclude(search)
    return Tuning(directory, settings, changed(search.base, settings), results.rows(search.study, keys))


def _space(options: Tune, base: Config, typed: list[str]) -> Space:
    fixed = tuple(set(map(key_of, typed)) - {"algo", "env"})
    space = {key: span for key, span in parse_space(options.search).items() if not within(key, fixed)}
    if options.objective == "time" and base.env.solve_score is None:
        raise UserError("objective=time needs a threshold: set env.solve_score.")
    if len(set(options.seeds)) < len(options.seeds):
        raise UserError(f"seeds={options.seeds} repeats a seed.")
    check_searchable(space)
    idle = switched_off(space, base)
    for key, needed in idle.items():
        if _is_users(f"search.{key}", typed):
            raise UserError(f"search.{key} has no effect without {needed}.")
        say(f"{key} is not searched: it has no effect without {needed}.")
    if len(idle) == len(space):
        raise UserError("The search space is empty. Add to it, as in +search.algo.gamma=[0.9,0.99].")
    return space


def _is_users(dimension: str, typed: list[str]) -> bool:
    """Return whether the user gave this dimension, as against one of our spaces."""
    values = {key_of(override): override.partition("=")[2] for override in typed}
    if values.pop("search", "none") not in choices("search"):
        return True
    return any(within(dimension, (key,)) or within(key, (dimension,)) for key in values)


def _conclude(search: "Search") -> Tree:
    """Return the settings of a winner, which must beat the starting settings on every fresh seed."""
    from .results import describe
    from .study import Confirmation

    final, contests = Confirmation(search), []
    training = command("sb3_control", "--config-dir", path_argument(search.directory), "experiment=winner")
    best = search.best
    if (
        best
        and search.options.objective == "final"
        and not has_learned(search.directory.glob(f"trial-{best.number}/seed-*"))
    ):
        write_winner(search.base, search.directory, "The starting settings, since no trial has learnt.")
        say(
            "Even the best trial ends no better than it began, so there is no winner. "
            "Give the trials a larger budget (episodes=N or max_env_steps=N) in another study=DIR."
        )
        return {}
    if count := len(final.finalists()):
        say(f"Checking the best {count} against the starting settings on {len(final.seeds)} fresh seed(s).")
    for contest in final.contests():
        contests.append(contest)
        figures = f"{fmean(contest.values):.2f} against {fmean(contest.starting_values):.2f}"
        verdict = (
            "better on every seed"
            if contest.won
            else f"no better on seed {final.seeds[len(contest.values) - 1]}"
        )
        say(f"trial {contest.trial.number}: {figures}, {verdict}.")
    if winner := final.winner(contests):
        config = changed(search.base, winner.trial.user_attrs["settings"])
        write_winner(config, search.directory, f"Trial {winner.trial.number}.")
        say(f"Winner: {describe(winner.trial)}\nTrain it: {training}")
        return dict(winner.trial.user_attrs["settings"])
    write_winner(search.base, search.directory, "The starting settings, which no trial beat.")
    say(f"The defaults stand: no trial held up against the starting settings.\nTrain them: {training}")
    return {}
