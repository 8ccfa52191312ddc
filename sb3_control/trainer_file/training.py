"""Starting, resuming or playing the run that ``--run-id`` names, as ``mlagents-learn`` does."""

import contextlib
import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from .. import api, envs
from ..config.commands import Enjoy
from ..config.fields import Tree
from ..config.schema import Config
from ..config.yaml_file import to_yaml
from ..errors import UserError
from ..runs.directory import CONFIGURATION, SUMMARY, Run
from ..runs.mlagents import find_checkpoints, is_mlagents_run, read_status
from ..runs.writer import RunWriter
from ..tracking import messages
from ..train import session
from ..train.launch import train
from ..train.plan import Plan
from ..train.session import Hooks
from ..utils import files, terminal
from ..utils.terminal import say
from ..wrappers import Step, get_base_name
from .hints import reworded
from .reading import Flags, TrainerFile, read_trainer_file
from .translation import get_notes, make_config


class _MaxStepsReached(Exception):
    """Raised to stop inference at ``max_steps``."""


def learn(flags: Flags, arguments: Sequence[str]) -> None:
    """Train, resume or play a run, as the flags and the trainer file specify.

    :param arguments: the raw command line, which is recorded with the run
    """
    file = read_trainer_file(flags)
    with reworded(file.overrides):
        _learn(file, flags, arguments)


def _learn(file: TrainerFile, flags: Flags, arguments: Sequence[str]) -> None:
    settings = file.options.checkpoint_settings
    results = Path(settings.results_dir).expanduser()
    path, resume = results / settings.run_id, settings.resume or settings.load_model
    if not Path(os.path.abspath(path)).parent.is_relative_to(os.path.abspath(results)):  # noqa: PTH100
        raise UserError(
            f"--run-id={settings.run_id} leads out of {results}. Choose the folder with --results-dir."
        )
    source = results / settings.initialize_from if settings.initialize_from and not resume else None
    if settings.inference:
        if not (resume or source):
            raise UserError("--inference plays a run: add --resume, or --initialize-from=RUN_ID.")
        return _run_inference(file, _open_run(source or path), flags.deterministic)
    terminal.require_extra("learn", "Writing models for Unity and TensorBoard's events")
    if resume and is_mlagents_run(path):
        plan = Plan(make_config(file, None, _continue_mlagents(file, path)))
    elif resume:
        plan = _plan_resume(file, _open_run(path))
    else:
        plan = _plan_new_run(file, path, source)
    for note in get_notes(file, flags.deterministic):
        say(f"Note: {note}")
    if plan.reason_to_skip():
        return say(f"{path} has reached max_steps already. To continue, raise it in the trainer file.")
    if not resume:
        _clear_run_dir(path, plan.config, settings.force)
    hooks = Hooks(
        on_begin=partial(_write_configuration, file, path), check_behaviors=partial(_check_behaviors, file)
    )
    train(plan.with_wandb_settings(()), path, hooks, arguments)
    say(messages.describe_next_steps(plan.config, path))


def _open_run(path: Path) -> Run:
    """Open a run of sb3_control."""
    if not path.is_dir():
        raise UserError(f"There is no run {path}.")
    if is_mlagents_run(path):
        raise UserError(
            f"{path} is a run of mlagents-learn. python -m sb3_control.enjoy policy=FILE.onnx plays it."
        )
    if (path / "run_logs").is_dir() and not (path / SUMMARY).exists():
        raise UserError(f"{path} is a run of mlagents-learn that has no checkpoint.pt.")
    return Run(path)


def _plan_new_run(file: TrainerFile, path: Path, source: Path | None) -> Plan:
    """Plan a new run, which starts from the last policies of ``source`` if that is given."""
    if source and source.resolve() == path.resolve():
        raise UserError("--initialize-from names the run itself. Use --resume, or another --run-id.")
    if source and not is_mlagents_run(source):
        _open_run(source)
    start = {"init_from": str(source), "init_checkpoint": "last"} if source else {}
    return Plan(make_config(file, None, start, with_init_paths=True))


def _plan_resume(file: TrainerFile, run: Run) -> Plan:
    """Plan a resume with the file's current settings, keeping the run's W&B and initialization options."""
    saved = run.checked_config()
    kept = saved.model_dump(include={"wandb", "init_from", "init_checkpoint"})
    return Plan.reconfiguring(run, make_config(file, saved.seed, kept | _continue_mlagents(file, run.path)))


def _continue_mlagents(file: TrainerFile, path: Path) -> Tree:
    """Return the options that go on from what ``mlagents-learn`` has left in ``path``, if anything."""
    options: Tree = {"init_from": str(path)} if find_checkpoints(path) else {}
    for name, status in read_status(path).items():
        if "elo" in status and (trainer := file.behaviors.get(name)) and trainer.self_play:
            options[f"behaviors.{name}.selfplay.initial_elo"] = status["elo"]
    return options


def _clear_run_dir(path: Path, config: Config, force: bool) -> None:
    """Make sure that ``path`` is free for a new run. With ``force``, rename an existing run."""
    if not (path.exists() and any(path.iterdir())):
        return
    if not force:
        raise UserError(f"{path} exists. Add --resume to continue it, or --force to set it aside.")
    if not ((path / SUMMARY).exists() or (path / CONFIGURATION).exists() or _has_only_logs(path)):
        raise UserError(f"{path} holds something other than a run, so --force leaves it alone.")
    # Move the old run only if the new one can start.
    session.check_before_run(config)
    if (path / SUMMARY).exists():
        RunWriter(path).close()  # Raises if another process is writing the run.
    backup = files.unused_path(path.with_name(f"{path.name}.old"))
    with files.convert_os_error(files.cannot_write, path):
        files.rename(path, backup)
    say(f"The earlier run is now {backup}.")


def _has_only_logs(path: Path) -> bool:
    return all(entry.name == "run_logs" or entry.suffix == ".log" for entry in path.iterdir())


def _check_behaviors(file: TrainerFile, names: list[str]) -> None:
    """Check that each behavior in the scene has a trainer, and report the trainers that are unused."""
    for name in names:
        file.get_trainer(name)
    if absent := [name for name in file.behaviors if name not in names]:
        say(f"Note: No agent of {', '.join(absent)} has acted yet. A behavior learns once it acts.")


def _write_configuration(file: TrainerFile, path: Path) -> None:
    """Write ``configuration.yaml``, with the one-time flags off so that it can start another run."""
    values = file.to_dict()
    values["checkpoint_settings"] |= dict.fromkeys(("force", "resume", "load_model"), False)
    files.write_output(path / CONFIGURATION, to_yaml(values), files.ANY_CONTENT)


def _run_inference(file: TrainerFile, run: Run, deterministic: bool) -> None:
    """Play all behaviors and score the first, until its ``max_steps`` or Ctrl-C."""
    from ..evaluation.episodes import play_episodes
    from .trackers import ConsoleSummaries

    name = next(iter(run.behaviors()), None) or run.meta.get("behavior")
    policy = api.load_policy(run.path, checkpoint="last", behavior=name)
    assert policy.config
    trained_with = policy.config.env.model_dump(include={"behavior", "others"})
    config = make_config(file, None, {f"env.{key}": value for key, value in trained_with.items()})
    envs.check_scene(config.env)
    trainer = file.get_trainer(get_base_name(str(name)))
    summaries = ConsoleSummaries(str(name), trainer)
    # As in ML-Agents, only --resume restores the run's lessons.
    settings = file.options.checkpoint_settings
    env = config.env.in_lessons(run.lesson_numbers() if settings.resume or settings.load_model else {})
    for parameter, lessons in env.lessons.items():
        say(lessons[-1].describe(parameter, len(lessons) - 1))

    def on_step(step: Step) -> None:
        summaries.step(step)
        if summaries.env_steps >= trainer.max_steps:
            raise _MaxStepsReached

    options = Enjoy(episodes=sys.maxsize, seed=config.seed, deterministic=deterministic, render=False)
    with contextlib.suppress(_MaxStepsReached):
        play_episodes(env, policy, options, on_step=on_step)
