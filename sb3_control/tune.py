"""Search hyperparameters with Optuna. Run it again to add trials, or several times at once for more workers.

python -m sb3_control.tune algo=ppo env=reacher20 trials=20 [episodes=10]

Training options apply to every trial; one that is in the search space is taken out of it.
"""

from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from . import cli, files
from .command_schema import Tune
from .config import OPERATIONAL, changed, parse, plain
from .errors import UserError
from .options import Tree, flatten, merged, validate, within
from .schema import Config
from .space import parse_space, values_of
from .tracking import shell_argument

if TYPE_CHECKING:
    from optuna.trial import FrozenTrial


def main(arguments: list[str]) -> None:
    values = cli.compose("tune", arguments)
    options = validate(Tune, {key: values.pop(key) for key in Tune.model_fields})
    base, fixed = parse(values), tuple(set(map(cli.key_of, arguments)) - {"algo", "env"})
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
    directory = Path(options.study or f"outputs/tune_{base.env.name}_{base.algo.name}").expanduser()
    files.check_writable(directory / "study.db")
    from .search import Search

    search = Search(base, space, options, directory)

    def write_winner() -> None:
        if best := search.best:
            _write_experiment(
                changed(base, best.user_attrs["settings"]), directory / "experiment/winner.yaml"
            )

    def announce(trial: "FrozenTrial") -> None:
        print(_describe(trial), flush=True)
        write_winner()

    search.run(announce)
    if not (best := search.best):
        raise UserError(f"No trial of the study in {directory} is complete.")
    write_winner()
    print(f"Best of {len(search.study.trials)}: {_describe(best)}")
    print(f"Train it: python -m sb3_control --config-dir {shell_argument(directory)} experiment=winner")


def _describe(trial: "FrozenTrial") -> str:
    result = (
        f"{trial.value:.2f}" if trial.state.name == "COMPLETE" else trial.user_attrs.get("status", "pruned")
    )
    settings = " ".join(
        f"{key}={value}".replace(" ", "") for key, value in trial.user_attrs["settings"].items()
    )
    return f"trial {trial.number}: {result}  {settings}"


def _write_experiment(config: Config, path: Path) -> None:
    """Every setting that shapes learning, since an experiment inherits none of the tuned ones."""
    settings: Tree = {
        key: cli.literal(value) if isinstance(value, str) else value
        for key, value in flatten(plain(config)).items()
        if not within(key, (*OPERATIONAL, "seed")) or (key == "env.executable" and value)
    }
    defaults = [{f"override /{group}": name} for group, name in cli.groups_of(plain(config)).items()]
    text = yaml.safe_dump({"defaults": defaults, **merged({}, settings)}, sort_keys=False)
    files.write_text(path, f"# @package _global_\n{text}")


if __name__ == "__main__":
    cli.run(main, Tune, __doc__)
