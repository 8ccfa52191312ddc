"""Evaluate a trained policy, and watch or record it.

sb3-control enjoy run_dir=DIR [env.executable=PATH]
sb3-control enjoy policy=FILE env=reacher20

env=NAME and env.OPTION=VALUE change the env, as in training.
"""

import json
from pathlib import Path

from . import api
from .cli import entry
from .config.commands import Enjoy, PolicyFile
from .config.fields import Role, Tree, is_under, validate
from .config.overrides import get_key
from .config.schema import has_role
from .errors import UserError
from .evaluation.episodes import Evaluation
from .evaluation.video import check_video
from .runs.directory import Run, check_not_run_file
from .scoring.episodes import Episode, format_score
from .utils import files
from .utils.terminal import say

_REPORT_MARK = b'\n  ],\n  "backend": '
"""Bytes that identify a file as one of our reports, which may be overwritten."""


def main(arguments: list[str]) -> None:
    values = entry.compose_command("enjoy", arguments)
    options = validate(Enjoy, {key: value for key, value in values.items() if key != "env"})
    overrides, _ = entry.split_args(arguments)
    env_overrides = [override for override in overrides if is_under(get_key(override), ("env",))]
    _check_options(options, "env" in map(get_key, env_overrides))
    for override in env_overrides:
        if has_role(get_key(override), Role.TRAINING_ONLY) and not override.endswith("=null"):
            raise UserError(f"{get_key(override)} has an effect in training only.")
    for behavior in _get_behaviors(options):
        _enjoy(options, behavior, env_overrides, entry.get_config_dir(arguments))


def _get_behaviors(options: Enjoy) -> list[str | None]:
    """Return the behaviors to score, one at a time. All behaviors of the run act in each evaluation."""
    is_run = options.run_dir and Path(options.run_dir).expanduser().is_dir()
    names = list(Run(str(options.run_dir)).behaviors()) if is_run else []
    return [options.behavior] if options.behavior or options.report or not names else [*names]


def _enjoy(options: Enjoy, behavior: str | None, overrides: list[str], config_dir: str | Path | None) -> None:
    """Evaluate one behavior, and print and write the results."""
    if behavior != options.behavior:
        say(f"{behavior}:")
    keywords = options.model_dump(include={"checkpoint", "trust", "layers", "normalizer"})
    policy = api.load_policy(options.run_dir or str(options.policy), behavior=behavior, **keywords)
    keywords = options.model_dump(exclude={*PolicyFile.model_fields, "report"})
    result = api.evaluate(policy, *overrides, on_episode=_print_episode, config_dir=config_dir, **keywords)
    if options.video:
        say(f"Wrote {options.video}")
    if options.report and result.scores:
        _write_report(result, Path(options.report).expanduser())
    for name, value in result.info.items():
        say(f"{name}: {value:.4g}")
    print(result if result.scores else "Stopped before an episode ended.")


def _check_options(options: Enjoy, has_env: bool) -> None:
    """Reject invalid options before loading the policy, which takes seconds."""
    if bool(options.run_dir) == bool(options.policy):
        raise UserError("Give run_dir=DIR, or policy=FILE with env=NAME.")
    if options.policy and not has_env:
        raise UserError("policy=FILE needs the env too, such as env=reacher20.")
    if options.video:
        check_video(Path(options.video).expanduser())
    if options.report:
        check_not_run_file(Path(options.report).expanduser())
        files.check_output_path(Path(options.report).expanduser(), _REPORT_MARK)


def _print_episode(row: Episode) -> None:
    score, low, high = map(format_score, (row.score, row.min, row.max))
    print(f"episode {row.episode}  score {score} ({low} to {high})", flush=True)


def _write_report(result: Evaluation, path: Path) -> None:
    report: Tree = {"mean": result.mean, "std": result.std, "returns": result.returns}
    report |= {"episodes": len(result.scores), "scores": result.scores}
    report |= {"backend": result.backend, "features": result.features}
    if result.info:
        report["info"] = result.info
    files.write_output(path, json.dumps(report, indent=2) + "\n", _REPORT_MARK)


if __name__ == "__main__":
    entry.run(main, Enjoy, __doc__)
