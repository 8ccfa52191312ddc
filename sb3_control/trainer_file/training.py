"""This module does what ``mlagents-learn`` does with a run's id: it begins, resumes or plays that run."""

import contextlib
import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from .. import api, envs
from ..config.commands import Enjoy
from ..config.schema import Config
from ..config.yaml_file import as_yaml
from ..errors import UserError
from ..runs.directory import CONFIGURATION, SUMMARY, Run
from ..runs.writer import RunWriter
from ..tracking import messages
from ..train import session
from ..train.launch import train
from ..train.plan import Plan
from ..train.session import Hooks
from ..utils import files, terminal
from ..utils.terminal import say
from ..wrappers import Step
from .reading import Flags, TrainerFile, read_trainer_file
from .translation import config_of, notes


class _Enough(Exception):
    """Playing has reached ``max_steps``."""


def learn(flags: Flags, arguments: Sequence[str]) -> None:
    file = read_trainer_file(flags)
    own = file.options.checkpoint_settings
    results = Path(own.results_dir).expanduser()
    path, resumes = results / own.run_id, own.resume or own.load_model
    if not Path(os.path.abspath(path)).parent.is_relative_to(os.path.abspath(results)):  # noqa: PTH100
        raise UserError(
            f"--run-id={own.run_id} leads out of {results}. Choose the folder with --results-dir."
        )
    source = results / own.initialize_from if own.initialize_from and not resumes else None
    if own.inference:
        if not (resumes or source):
            raise UserError("--inference plays a run: add --resume, or --initialize-from=RUN_ID.")
        return _play(file, _ours(source or path), flags.deterministic)
    terminal.require_extra("learn", "Writing models for Unity and TensorBoard's events")
    plan = (
        _resuming(file, _ours(path)) if resumes else _beginning(file, path, _ours(source) if source else None)
    )
    for note in notes(file, flags.deterministic):
        say(f"Note: {note}")
    if plan.reason_to_skip():
        return say(f"{path} has reached max_steps already. To go on, raise that in the trainer file.")
    if not resumes:
        _make_room(path, plan.config, own.force)
    hooks = Hooks(
        on_begin=partial(_write_configuration, file, path), check_behaviors=partial(_check_behaviors, file)
    )
    train(plan.with_wandb_settings(()), path, hooks, arguments)
    say(f"Next: {messages.to_enjoy(plan.config, path)}")


def _ours(path: Path) -> Run:
    if not path.is_dir():
        raise UserError(f"There is no run {path}.")
    if (path / "run_logs").is_dir() and not (path / SUMMARY).exists():
        raise UserError(
            f"{path} is a run of mlagents-learn, whose checkpoints we cannot train on. "
            "python -m sb3_control.enjoy policy=FILE.onnx plays its models."
        )
    return Run(path)


def _beginning(file: TrainerFile, path: Path, source: Run | None) -> Plan:
    if source and source.path.resolve() == path.resolve():
        raise UserError("--initialize-from names the run itself. Use --resume, or another --run-id.")
    start = {"init_from": str(source.path), "init_checkpoint": "last"} if source else {}
    return Plan(config_of(file, None, start, with_init_paths=True))


def _resuming(file: TrainerFile, run: Run) -> Plan:
    saved = run.checked_config()
    kept = {
        "wandb": saved.wandb.model_dump(),
        "init_from": saved.init_from,
        "init_checkpoint": saved.init_checkpoint,
    }
    return Plan.retuned(run, config_of(file, saved.seed, kept))


def _make_room(path: Path, config: Config, force: bool) -> None:
    if not (path.exists() and any(path.iterdir())):
        return
    if not force:
        raise UserError(f"{path} exists. Add --resume to go on with it, or --force to set it aside.")
    if not ((path / SUMMARY).exists() or (path / CONFIGURATION).exists() or _has_only_logs(path)):
        raise UserError(f"{path} holds other things than a run, so --force leaves it alone.")
    session.check_ahead(config)
    if (path / SUMMARY).exists():
        RunWriter(path).close()  # This refuses a run that another process is writing.
    aside = files.unused(path.with_name(f"{path.name}.old"))
    try:
        files.rename(path, aside)
    except OSError as error:
        raise files.cannot_write(path, error) from None
    say(f"The earlier run is now {aside}.")


def _has_only_logs(path: Path) -> bool:
    return all(entry.name == "run_logs" or entry.suffix == ".log" for entry in path.iterdir())


def _check_behaviors(file: TrainerFile, names: list[str]) -> None:
    for name in names:
        file.trainer_of(name)
    if absent := [name for name in file.behaviors if name not in names]:
        say(f"Note: The scene shows no agent of {', '.join(absent)}, whose settings so have no effect.")


def _write_configuration(file: TrainerFile, path: Path) -> None:
    """Leave out what only this command has meant, so that the file serves another run too."""
    values = file.filled_in()
    values["checkpoint_settings"] |= dict.fromkeys(("force", "resume", "load_model"), False)
    files.write_output(path / CONFIGURATION, as_yaml(values), files.ANY)


def _play(file: TrainerFile, run: Run, deterministic: bool) -> None:
    """All behaviours play, and the first is scored. It goes on until its ``max_steps``, or until Ctrl-C."""
    from ..evaluation.episodes import watch
    from .trackers import ConsoleSummaries

    name = next(iter(run.behaviors()), None) or run.meta.get("behavior")
    policy = api.load_policy(run.path, checkpoint="last", behavior=name)
    assert policy.config
    played = policy.config.env.model_dump(include={"behavior", "others"})
    config = config_of(file, None, {f"env.{key}": value for key, value in played.items()})
    envs.check_scene(config.env)
    trainer = file.trainer_of(str(name).partition("?")[0])
    summaries = ConsoleSummaries(str(name), trainer)
    # As in ML-Agents, only a resume knows the run's lessons.
    own = file.options.checkpoint_settings
    env = config.env.in_lessons(run.lesson_numbers() if own.resume or own.load_model else {})
    for parameter, lessons in env.lessons.items():
        say(lessons[-1].described(parameter, len(lessons) - 1))

    def report(step: Step) -> None:
        summaries.step(step)
        if summaries.env_steps >= trainer.max_steps:
            raise _Enough

    options = Enjoy(episodes=sys.maxsize, seed=config.seed, deterministic=deterministic, render=False)
    with contextlib.suppress(_Enough):
        watch(env, policy, options, on_step=report)
