"""Entry point of a search: check the options, run the study and write the winner as an experiment file."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from ..config.code import find_code
from ..config.commands import Tune
from ..config.compose import infer_groups, list_choices
from ..config.fields import Role, Tree, flatten, is_under, merge, validate
from ..config.overrides import escape_all, get_key
from ..config.resolve import set_options
from ..config.schema import Config, has_role, to_dict
from ..config.yaml_file import to_yaml
from ..envs import EnvFunction, register_function
from ..errors import UserError, plural
from ..runs.directory import iter_configs
from ..runs.migrate import apply_original_defaults
from ..train.plan import Plan, new_config
from ..utils import files
from ..utils.terminal import command, path_argument, say
from .measure import has_learned
from .space import Space, check_searchable, find_inactive, parse_space

if TYPE_CHECKING:
    from .study import Search

DEFAULT_EPISODES = 10
"""Budget of a trial if none is given."""


def check_directory(study: Path) -> None:
    """Raise a ``UserError`` if the directory is not writable, or a new study would overwrite a file in it."""
    files.check_writable(study / "study.db")
    outputs = ("experiment/winner.yaml", "algo/winner.yaml", "trials.csv", "history.png", "importance.png")
    for name in () if (study / "study.db").exists() else outputs:
        if (study / name).exists():
            raise UserError(f"{study / name} is not from a study there. Choose another study=DIR.")


def write_winner(config: Config, study: Path, origin: str) -> None:
    """Write ``config`` as the study's ``experiment/winner.yaml``.

    The file lists every setting that affects learning, because an experiment inherits no tuned settings.

    :param origin: a comment for the file's header that says where the settings come from
    """
    values = to_dict(config)
    settings = {key: value for key, value in flatten(values).items() if _affects_learning(key, value)}
    groups = infer_groups(values)
    if "algo._target_" in find_code(values) or groups.get("algo") != config.algo.name:
        groups["algo"] = "winner"  # No built-in file has this class's arguments.
        files.write_output(
            study / "algo/winner.yaml", to_yaml({"_target_": config.algo.target}), files.ANY_CONTENT
        )
    defaults = [{f"override /{group}": name} for group, name in groups.items()]
    header = f"# @package _global_\n# {origin}\n"
    experiment = {"defaults": defaults, **merge({}, escape_all(settings))}
    files.write_output(study / "experiment/winner.yaml", header + to_yaml(experiment), files.ANY_CONTENT)


def _affects_learning(key: str, value: object) -> bool:
    if key in ("env.executable", "env.time_scale", "callbacks"):
        return bool(value)
    return not has_role(key, Role.RESUMABLE | Role.LABEL)


@dataclass(frozen=True)
class Tuning:
    """Result of a hyperparameter search, as returned by ``tune_settings``.

    :param path: the study's directory
    :param settings: the winner's values by dotted key; empty if no trial beat the starting settings
    :param config: the winner's full config, with the budget of a trial
    :param trials: the rows of ``trials.csv``, best first

    Example:
        >>> from sb3_control import fit, tune_settings
        >>> tuning = tune_settings("algo=ppo", "env=CartPole-v1", trials=20)  # doctest: +SKIP
        >>> run = fit(tuning.config, "episodes=100")  # doctest: +SKIP
    """

    path: Path
    settings: Tree
    config: Config = field(repr=False)
    trials: list[Tree] = field(repr=False)


def tune(values: Tree, overrides: list[str], env: EnvFunction | None) -> Tuning:
    """Run a search, print its progress and write its results.

    :param values: the options composed from ``conf/tune.yaml``
    :param overrides: the overrides that the user gave, which ``values`` already includes
    :param env: a function that creates the env, if the config does not name one
    """
    given = {key: values.pop(key) for key in Tune.model_fields}
    if "objective" not in map(get_key, overrides) and given["objective"] == Tune().objective:
        del given["objective"]  # An existing study keeps its objective.
    options = validate(Tune, given)
    if values["resume"]:
        raise UserError("A search starts new runs, so it takes no resume=. init_from= gives them weights.")
    if "seed" in map(get_key, overrides):
        raise UserError("A search trains every trial on several seeds. Give them as seeds=[1,2].")
    base = new_config(values, overrides)
    name = re.sub(r"[^\w.-]", "-", f"tune_{base.env.name}_{base.algo.name}")
    directory = Path(options.study or f"outputs/{name}").expanduser()
    # Stay consistent with the runs that the study already has.
    base = new_config(
        apply_original_defaults(values, overrides, iter_configs(directory), also=("episodes",)), overrides
    )
    if not (base.episodes or base.max_env_steps):
        base = set_options(base, {"episodes": DEFAULT_EPISODES})
    space = _make_space(options, base, overrides)
    check_directory(directory)
    register_function(base.env, env)
    # Optuna and matplotlib are slow to import, so wait until the options are checked.
    from . import results
    from .study import Search

    search = Search(Plan(base).with_wandb_settings(overrides).config, space, options, directory)
    if not (directory / "experiment/winner.yaml").exists():
        write_winner(base, directory, "The starting settings, until a trial beats them.")
    search.run(lambda trial: say(results.format_trial(trial)))
    if not search.best:
        raise UserError(f"No trial of the study in {directory} is complete.")
    keys = list(search.dimensions)
    say(f"\n{results.format_table(results.rank_trials(search.study), keys)}")
    say(f"Wrote {', '.join(results.write_results(search.study, keys, directory))} in {directory}.\n")
    settings = _select_winner(search)
    return Tuning(
        directory, settings, set_options(search.base, settings), results.get_rows(search.study, keys)
    )


def _make_space(options: Tune, base: Config, overrides: list[str]) -> Space:
    """Return the validated search space, without the options that the user has set."""
    fixed = tuple(set(map(get_key, overrides)) - {"algo", "env"})
    space = {key: span for key, span in parse_space(options.search).items() if not is_under(key, fixed)}
    if options.objective == "time" and base.env.solve_score is None:
        raise UserError("objective=time needs a threshold: set env.solve_score.")
    if len(set(options.seeds)) < len(options.seeds):
        raise UserError(f"seeds={options.seeds} repeats a seed.")
    check_searchable(space)
    inactive = find_inactive(space, base)
    for key, needed in inactive.items():
        if _is_user_defined(f"search.{key}", overrides):
            raise UserError(f"search.{key} has no effect without {needed}.")
        say(f"{key} is not searched: it has no effect without {needed}.")
    if len(inactive) == len(space):
        raise UserError("The search space is empty. Add to it, as in +search.algo.gamma=[0.9,0.99].")
    return space


def _is_user_defined(dimension: str, overrides: list[str]) -> bool:
    """Return whether the dimension comes from the user rather than from a built-in space."""
    values = {get_key(override): override.partition("=")[2] for override in overrides}
    if values.pop("search", "none") not in list_choices("search"):
        return True
    return any(is_under(dimension, (key,)) or is_under(key, (dimension,)) for key in values)


def _select_winner(search: "Search") -> Tree:
    """Check the finalists on fresh seeds, write the winner and return its settings (empty if none won)."""
    from .results import format_trial
    from .study import Confirmation

    directory, best = search.directory, search.best
    train_command = command("sb3_control", "--config-dir", path_argument(directory), "experiment=winner")
    by_final = search.options.objective == "final"
    if best and by_final and not has_learned(directory.glob(f"trial-{best.number}/seed-*")):
        write_winner(search.base, directory, "The starting settings, since no trial has learned.")
        say(
            "Even the best trial ends no better than it began, so there is no winner. "
            "Give the trials a larger budget (episodes=N or max_env_steps=N) in another study=DIR."
        )
        return {}
    check, matchups = Confirmation(search), []
    if count := len(check.get_finalists()):
        seeds = plural(len(check.seeds), "fresh seed")
        say(f"Checking the best {count} against the starting settings on {seeds}.")
    for matchup in check.compare_finalists():
        matchups.append(matchup)
        means = f"{fmean(matchup.values):.2f}, and the starting settings {fmean(matchup.starting_values):.2f}"
        last_seed = check.seeds[len(matchup.values) - 1]
        verdict = "It wins on every seed" if matchup.won else f"It is out, since it lost on seed {last_seed}"
        say(f"Trial {matchup.trial.number} averages {means}. {verdict}.")
    if winner := check.pick_winner(matchups):
        config = set_options(search.base, winner.trial.user_attrs["settings"])
        write_winner(config, directory, f"Trial {winner.trial.number}.")
        say(f"Winner: {format_trial(winner.trial)}\nTrain it: {train_command}")
        return dict(winner.trial.user_attrs["settings"])
    write_winner(search.base, directory, "The starting settings, which no trial beat.")
    say(f"The defaults stand: no trial held up against the starting settings.\nTrain them: {train_command}")
    return {}
