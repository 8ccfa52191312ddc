"""A search goes from composed options to a winner, and says how it proceeds."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from ..config.commands import Tune
from ..config.composition import choices
from ..config.overrides import key_of
from ..config.resolve import changed
from ..config.schema import Config
from ..config.tree import Tree, validate, within
from ..errors import UserError
from ..functions import EnvFunction, bind
from ..runs.directory import configs_in
from ..runs.migrate import as_begun
from ..terminal import command, path_argument, say
from ..train.plan import Plan, new_config
from .measure import has_learnt
from .space import Space, parse_space, switched_off
from .terms import check_searchable
from .winner import check_room, write_winner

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
    from .confirmation import Confirmation
    from .results import describe

    final, contests = Confirmation(search), []
    training = command("sb3_control", "--config-dir", path_argument(search.directory), "experiment=winner")
    best = search.best
    if (
        best
        and search.options.objective == "final"
        and not has_learnt(search.directory.glob(f"trial-{best.number}/seed-*"))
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
