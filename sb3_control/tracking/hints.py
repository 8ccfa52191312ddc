"""This module spells the commands that a run suggests, ready to paste."""

from pathlib import Path

from ..config.code import named_code, needing_trust
from ..config.schema import Config, plain
from ..runs.directory import CONFIGURATION, whole_of
from ..terminal import command, path_argument


def to_resume(config: Config, run: Path) -> str:
    run = whole_of(run)
    if config.is_from_trainer_file and (run / CONFIGURATION).is_file():
        place = [
            f"--results-dir={run.absolute().parent if run == Path() else run.parent}",
            f"--run-id={run.absolute().name}",
        ]
        return command("sb3_control.learn", path_argument(run / CONFIGURATION), *place, "--resume")
    options = [f"resume={_place(run)}"]
    if needing_trust(config):
        options.append("trust=true")
    if config.env.is_function:
        return f"sb3_control.fit({', '.join(map(repr, options))}, env=...), with the same function"
    return command("sb3_control", *options)


def to_enjoy(config: Config, run: Path) -> str:
    trust = bool(named_code(plain(config)))
    if config.env.is_function:
        policy = f"sb3_control.load_policy({_place(run)!r}{', trust=True' if trust else ''})"
        return f"sb3_control.evaluate({policy}, env=...), with the same function"
    options = [f"run_dir={_place(run)}"]
    if trust:
        options.append("trust=true")
    if config.env.editor:
        options.append("env.editor=true")
    if config.env.executable:
        options.append(f"env.executable={config.env.executable}")
    return command("sb3_control.enjoy", *options)


def to_diagnose(run: Path) -> str:
    return command("sb3_control.diagnose", f"run_dir={_place(run)}")


def _place(run: Path) -> str:
    """Under ``hydra.job.chdir``, the working directory is not the user's."""
    return path_argument(run.absolute() if run == Path() else run)
