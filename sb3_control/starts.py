"""What a command line asks for: a new run, one from another's weights, or the rest of a saved one."""

from collections.abc import Sequence
from pathlib import Path

from . import cli
from .config import OPERATIONAL, POLICY_SHAPE, changed, check_effective, parse, resumed
from .options import Tree, flatten, merged, within
from .runs import Run
from .schema import Config
from .train import train


def start(values: Tree, directory: Path, overrides: Sequence[str]) -> None:
    if values.get("resume"):
        saved = Run(str(values["resume"]))
        resume(saved, _wishes(values, overrides))
    else:
        config = new_config(values, overrides)
        check_effective(config, map(cli.key_of, overrides))  # not in a sweep, where another job may use it
        train(config, directory)


def _wishes(values: Tree, overrides: Sequence[str]) -> Tree:
    """What the command line sets. Of algo= and env= that is the identity only: the saved run has the rest."""
    keys = set(map(cli.key_of, overrides))
    implied = ["algo._target_"] if "algo" in keys else []
    if "env" in keys and values["env"]["id"]:
        implied += ["env.id", "env.name"]
    if "experiment" in keys:
        implied += [key for key in flatten(values) if not within(key, OPERATIONAL)]
    wishes = cli.given([*(keys - {"algo", "env"}), *implied], values)
    if wishes.get("env.name") == "gym":  # such a run is named after its id
        del wishes["env.name"]
    return wishes


def resume(run: Run, wishes: Tree) -> None:
    config, summary = resumed(parse(run.config()), wishes), run.summary
    spent = summary.get("episodes", 0) >= config.episodes or (
        summary.get("solved_episode") and config.stop_on_solve
    )
    spent = spent or summary.get("env_steps", 0) >= (config.max_env_steps or float("inf"))
    if spent and summary.get("status") in ("solved", "finished"):
        more = (
            "stop_on_solve=false episodes=N"
            if summary["status"] == "solved"
            else "a larger budget (episodes=N)"
        )
        print(f"{run.path} is {summary['status']} already: skipped. To go on, give {more}.", flush=True)
    else:
        train(config, run.path, resume=True)


def new_config(values: Tree, overrides: Sequence[str]) -> Config:
    if values.get("init_from"):
        values = merged(values, _inherited(Run(str(values["init_from"])), values, overrides))
    config = parse(values)
    return changed(config, {"env.name": config.env.id}) if config.env.name == "gym" else config


def _inherited(source: Run, values: Tree, overrides: Sequence[str]) -> Tree:
    """The settings that the source's weights depend on, but for those that the command line sets."""
    source.policy_path("last" if values.get("init_checkpoint") == "last" else "best")
    saved, ours = flatten(source.config()), flatten(values)
    same_algo = saved.get("algo._target_") == ours.get("algo._target_")
    wanted = [key for key in POLICY_SHAPE if same_algo or not within(key, ("algo",))]
    wanted.append("algo.policy_kwargs.net_arch")
    if ours.get("env.name") == "gym" and ":" not in str(saved.get("env.id")):  # such an id imports a module
        wanted.append("env.id")
    typed = tuple(set(map(cli.key_of, overrides)) - {"algo", "env"})
    return {
        key: value for key, value in saved.items() if within(key, tuple(wanted)) and not within(key, typed)
    }
