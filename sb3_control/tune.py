"""Search hyperparameters with Optuna. Run it again to add trials, or several times at once for more workers.

python -m sb3_control.tune algo=ppo env=reacher20 trials=20 [episodes=10]

Training options apply to every trial; one that is in the search space is taken out of it.
"""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from . import files
from .cli import argv, entry
from .config.commands import Tune
from .config.overrides import key_of
from .config.resolve import changed
from .config.schema import Config, plain
from .config.tree import merged, validate, within
from .errors import UserError
from .search.space import Space, parse_space, values_of
from .search.winner import write_winner
from .tracking import shell_argument
from .train import starts

if TYPE_CHECKING:
    from optuna.trial import FrozenTrial


def main(arguments: list[str]) -> None:
    typed, _ = argv.split(arguments)
    values = argv.compose("tune", [*starts.saved_choices(typed), *arguments])
    options = validate(Tune, {key: values.pop(key) for key in Tune.model_fields})
    if values["resume"]:
        raise UserError("A search starts new runs, so it takes no resume=. init_from= gives them weights.")
    base = starts.new_config(values, typed)
    space = _space(options, base, tuple(set(map(key_of, typed)) - {"algo", "env"}))
    name = re.sub(r"[^\w.-]", "-", f"tune_{base.env.name}_{base.algo.name}")
    directory = Path(options.study or f"outputs/{name}").expanduser()
    files.check_writable(directory / "study.db")
    from .search.study import Search

    search = Search(base, space, options, directory)

    def announce(trial: "FrozenTrial") -> None:
        print(_describe(trial), flush=True)
        if best := search.best:
            write_winner(changed(base, best.user_attrs["settings"]), directory)

    search.run(announce)
    if not (best := search.best):
        raise UserError(f"No trial of the study in {directory} is complete.")
    write_winner(changed(base, best.user_attrs["settings"]), directory)
    print(f"Best of {len(search.study.trials)}: {_describe(best)}")
    print(f"Train it: python -m sb3_control --config-dir {shell_argument(directory)} experiment=winner")


def _space(options: Tune, base: Config, fixed: tuple[str, ...]) -> Space:
    space = {
        key: dimension for key, dimension in parse_space(options.search).items() if not within(key, fixed)
    }
    if not space:
        raise UserError("The search space is empty. Add to it, as in +search.algo.gamma=[0.9,0.99].")
    if options.objective == "time" and base.env.solve_score is None:
        raise UserError("objective=time needs a threshold: set env.solve_score.")
    if len(set(options.seeds)) < len(options.seeds):
        raise UserError(f"seeds={options.seeds} repeats a seed.")
    for key, dimension in space.items():
        for value in values_of(dimension):
            validate(Config, merged(plain(base), {key: value}))
    return space


def _describe(trial: "FrozenTrial") -> str:
    result = (
        f"{trial.value:.2f}" if trial.state.name == "COMPLETE" else trial.user_attrs.get("status", "pruned")
    )
    settings = " ".join(
        f"{key}={value}".replace(" ", "") for key, value in trial.user_attrs["settings"].items()
    )
    return f"trial {trial.number}: {result}  {settings}"


if __name__ == "__main__":
    entry.run(main, Tune, __doc__)
