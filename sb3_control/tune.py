"""Search hyperparameters with Optuna. Run it again to add trials, or several times at once for more workers.

python -m sb3_control.tune algo=ppo env=reacher20 trials=20 [episodes=10]

Training options apply to every trial; one that is in the search space is taken out of it.
"""

import re
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from .cli import argv, entry
from .config.commands import Tune
from .config.composition import choices
from .config.overrides import key_of
from .config.resolve import changed
from .config.schema import Config
from .config.tree import validate, within
from .errors import UserError
from .search.space import Space, parse_space, switched_off
from .search.terms import check_searchable
from .search.winner import check_room, write_winner
from .terminal import command, path_argument, say
from .train import starts
from .train.earlier_runs import as_begun

if TYPE_CHECKING:
    from .search.study import Search

EPISODES = 10
"""Of a trial that is given no budget."""


def main(arguments: list[str]) -> None:
    typed, _ = argv.split(arguments)
    values = argv.compose("tune", [*starts.saved_choices(typed), *arguments])
    options = validate(Tune, {key: values.pop(key) for key in Tune.model_fields})
    if values["resume"]:
        raise UserError("A search starts new runs, so it takes no resume=. init_from= gives them weights.")
    if "seed" in map(key_of, typed):
        raise UserError("A search trains every trial on several seeds. Give them as seeds=[1,2].")
    base = starts.new_config(values, typed)
    name = re.sub(r"[^\w.-]", "-", f"tune_{base.env.name}_{base.algo.name}")
    directory = Path(options.study or f"outputs/{name}").expanduser()
    base = starts.new_config(as_begun(values, typed, directory, also=("episodes",)), typed)
    if not (base.episodes or base.max_env_steps):
        base = changed(base, {"episodes": EPISODES})
    space = _space(options, base, typed)
    check_room(directory)
    from .search import account
    from .search.study import Search

    search = Search(starts.with_account(base, typed), space, options, directory)
    if not (directory / "experiment/winner.yaml").exists():
        write_winner(base, directory, "The starting settings, until a trial beats them.")
    search.run(lambda trial: say(account.describe(trial)))
    if not search.best:
        raise UserError(f"No trial of the study in {directory} is complete.")
    keys = list(search.dimensions)
    say(f"\n{account.table(account.ranked(search.study), keys)}")
    say(f"Wrote {', '.join(account.write(search.study, keys, directory))} in {directory}.\n")
    _conclude(search)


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
    """Whether it comes from the command line or the user's own file, and not from one of our spaces."""
    values = {key_of(override): override.partition("=")[2] for override in typed}
    if values.pop("search", "none") not in choices("search"):
        return True
    return any(within(dimension, (key,)) or within(key, (dimension,)) for key in values)


def _conclude(search: "Search") -> None:
    """Name a winner only if it beats the starting settings on every fresh seed."""
    from .search.account import describe
    from .search.final import Final

    final, duels = Final(search), []
    if count := len(final.finalists()):
        say(f"Checking the best {count} against the starting settings on {len(final.seeds)} fresh seed(s).")
    for duel in final.duels():
        duels.append(duel)
        figures = f"{fmean(duel.values):.2f} against {fmean(duel.starting_values):.2f}"
        verdict = (
            "better on every seed" if duel.won else f"no better on seed {final.seeds[len(duel.values) - 1]}"
        )
        say(f"trial {duel.trial.number}: {figures}, {verdict}.")
    training = command("sb3_control", "--config-dir", path_argument(search.directory), "experiment=winner")
    if winner := final.winner(duels):
        config = changed(search.base, winner.trial.user_attrs["settings"])
        write_winner(config, search.directory, f"Trial {winner.trial.number}.")
        say(f"Winner: {describe(winner.trial)}\nTrain it: {training}")
    else:
        write_winner(search.base, search.directory, "The starting settings, which no trial beat.")
        say(f"The defaults stand: no trial held up against the starting settings.\nTrain them: {training}")


if __name__ == "__main__":
    entry.run(main, Tune, __doc__)
