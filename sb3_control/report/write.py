"""Steps of a comparison: find the runs, evaluate their policies, and write the report's files."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from statistics import fmean

from .. import envs
from ..config.commands import Compare, Enjoy
from ..config.compose import infer_groups, list_choices
from ..config.fields import Role, Tree, flatten, is_under, validate
from ..config.overrides import WHOLE_KEYS, rewrite, to_hydra
from ..config.resolve import neutralize
from ..config.schema import Config, has_role, to_dict
from ..config.secrets import mask_home, redact_config, redact_text
from ..config.validation import find_need
from ..errors import UserError, plural
from ..evaluation.episodes import play_episodes, record_clip
from ..evaluation.video import CLIP_BYTES
from ..policy.load import build_saved_policy, load_trusted_config
from ..runs.curve import Record
from ..runs.directory import VIDEO, Run, find_runs
from ..train.request import read_request
from ..utils import files
from ..utils.terminal import shell_argument
from . import contents, reading, tables
from .contents import Evaluation
from .groups import Group
from .render import render

MAX_EVALUATED_RUNS = 10
_PLAIN_WORD = re.compile(r"(?!(?i:null|true|false|inf|nan|none)$)[a-zA-Z_][\w.-]*")
"""Text that an override can hold without quotes, because it cannot be mistaken for another type."""
_SIGNATURES = {
    "report.html": b"<title>sb3_control report",
    "report.md": b"# sb3_control report",
    "table.csv": b"final_score,final_low",
    "table.md": b"| To threshold | To solved |",
}
"""Bytes that identify each file as one that we wrote, and so may overwrite."""


def evaluate_group(group: Group, options: Compare) -> Evaluation:
    """Evaluate the best policies of a group, and get a clip and the command that repeats its runs."""
    runs = [Run(record.path) for record in group.plotted if record.path]
    evaluation = Evaluation()
    if not runs:
        return evaluation
    with contextlib.suppress(UserError):
        evaluation.command = get_repeat_command(runs)
    try:
        for run in runs[:MAX_EVALUATED_RUNS] if options.episodes else ():
            _evaluate_run(run, options, evaluation)
    except UserError as error:
        evaluation.error = redact_text(str(error), _read_stored_config(run))
    with contextlib.suppress(Exception):  # An env that cannot be rendered has no clip.
        evaluation.clip = _read_clip(runs[0])
        if not evaluation.clip and evaluation.scores:
            evaluation.clip = _record_new_clip(runs[0], options.trust)
    return evaluation


def evaluate_records(records: list[Record], options: Compare) -> None:
    """Set each run's ``evaluated`` score. A ranking that some runs are missing from would mislead."""
    if not options.episodes:
        raise UserError("rank=evaluation needs episodes=1 or more.")
    for record in records:
        if record.path:
            evaluation = Evaluation()
            try:
                _evaluate_run(Run(record.path), options, evaluation)
            except UserError as error:
                raise UserError(f"Cannot evaluate {record.name}. {error}") from error
            record.evaluated = fmean(evaluation.scores[0])


def _read_stored_config(run: Run) -> Tree:
    with contextlib.suppress(UserError):
        return run.config()
    return {}


def _evaluate_run(run: Run, options: Compare, evaluation: Evaluation) -> None:
    """Evaluate a run's best policy without a Unity player, and add the results to ``evaluation``."""
    config = load_trusted_config(run, options.trust)
    if config.env.backend == "Unity" and (
        options.rank != "final" or run.evaluations() or not config.env.builtin
    ):
        raise UserError("A report starts no Unity player.")
    env = config.env.without_player()
    envs.check_scene(env)
    policy = build_saved_policy(config, run.policy("best"))
    rows, _, returns = play_episodes(env, policy, Enjoy(episodes=options.episodes, render=False))
    evaluation.scores.append([row.score for row in rows])
    evaluation.returns += returns
    evaluation.backend = env.backend


def _read_clip(run: Run) -> bytes | None:
    """Return the GIF saved with the run, if there is a valid one."""
    with contextlib.suppress(files.Damaged):
        if (clip := files.read_bytes(run.path / VIDEO, CLIP_BYTES)).startswith(b"GIF8"):
            return clip
    return None


def _record_new_clip(run: Run, trust: bool) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        record_clip(load_trusted_config(run, trust), run.policy("best"), Path(folder, VIDEO))
        return Path(folder, VIDEO).read_bytes()


def get_repeat_command(runs: list[Run]) -> str | None:
    """Return the command that repeats the runs, or None if their env was given as a function.

    The command is built from the saved settings, so it is correct even if the recipes have changed since.
    """
    runs = [run.parent() or run for run in runs]
    config = runs[0].checked_config()
    if config.env.is_function:
        return None
    config = validate(Config, redact_config(to_dict(config)))
    chosen = _get_base_overrides(runs[0], config)
    baseline = to_dict(read_request(chosen, None, None).plan().config)
    seeds = list(dict.fromkeys(str(run.checked_config().seed) for run in runs))
    multirun = ["-m"] if len(seeds) > 1 else []
    arguments = [*multirun, *chosen, *_get_differing_overrides(config, baseline), f"seed={','.join(seeds)}"]
    return " ".join(["python -m sb3_control", *map(shell_argument, arguments)])


def _get_base_overrides(run: Run, config: Config) -> list[str]:
    """Return the overrides that select the run's config groups, experiment and env."""
    typed = run.meta.get("arguments")
    experiments = [f"experiment={name}" for name in list_choices("experiment")]
    chosen = [f"{group}={name}" for group, name in infer_groups(to_dict(config)).items()]
    chosen += [choice for choice in experiments if isinstance(typed, list) and choice in typed]
    needed = {"env.executable": config.env.executable, "env.editor": config.env.editor}
    needed["env.id"] = "env=gym" in chosen and config.env.id
    return [*chosen, *(_format_override(key, value) for key, value in needed.items() if value)]


def _get_differing_overrides(saved: Config, baseline: Tree) -> Iterator[str]:
    """Yield the overrides that turn ``baseline`` into ``saved``.

    Logging options, labels and options that have no effect are not set.
    """
    wanted, current = _flatten_options(to_dict(saved)), _flatten_options(baseline)
    yield from (f"~{key}" for key in current if key not in wanted and current[key] is not None)
    # Giving some options on the command line changes the defaults of others.
    current = current | neutralize([key for key in wanted if current.get(key) != wanted[key]])
    for key, value in wanted.items():
        matters = not (has_role(key, Role.LOGGING | Role.LABEL) or find_need(saved, key))
        if matters and (key not in current or current[key] != value):
            yield _format_override(key if key in current else f"+{key}", value)


def _flatten_options(values: Tree) -> Tree:
    """Flatten a config to dotted keys, except for the options that must be overridden as a whole."""
    options = {key: value for key, value in flatten(values).items() if not is_under(key, WHOLE_KEYS)}
    options["net.extractor"] = values["net"]["extractor"]
    return options | {"algo.policy_kwargs.net_arch": values["algo"].get("policy_kwargs", {}).get("net_arch")}


def _format_override(key: str, value: object) -> str:
    """Return an override, without quotes where the command line needs none."""
    exact = f"{key}={str(value).lower() if isinstance(value, bool) else to_hydra(value)}"
    is_word = isinstance(value, str) and _PLAIN_WORD.fullmatch(value)
    return f"{key}={value}" if is_word or value == "none" or rewrite([f"{key}={value}"]) == [exact] else exact


def read_runs(roots: Sequence[Path]) -> list[Record]:
    """Read all runs below ``roots``, each named by its path relative to the roots' common parent."""
    records: dict[Path, Record] = {}
    for root in roots:
        if not os.path.isdir(root):  # noqa: PTH112
            raise UserError(f"There is no directory {root}.")
        for path in find_runs(root):
            records[path.resolve()] = reading.read(path, _get_run_name(path, roots))
    if not records:
        raise UserError(f"There are no runs below {', '.join(map(str, roots)) or 'runs=[]'}.")
    return list(records.values())


def _get_run_name(run: Path, roots: Sequence[Path]) -> str:
    run_parts, *root_parts = (Path(mask_home(os.path.abspath(path))).parts for path in (run, *roots))  # noqa: PTH100
    shared = len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*root_parts, strict=False))))
    return str(Path(*run_parts[shared:] or run_parts[-1:]))


def check_report_dir(out: Path) -> None:
    """Refuse a directory in which the report would overwrite someone else's file."""
    for name, signature in _SIGNATURES.items():
        files.check_output_path(out / name, signature)


@dataclass(frozen=True)
class Comparison:
    """Result of ``compare_runs``: a report that has been written. It prints as a Markdown table.

    :param path: directory that holds the report's files
    :param rows: rows of ``table.csv``, one for each group of runs
    :param notes: warnings, the runs that were left out and why, and a line on what was written

    Example:
        >>> from sb3_control import compare_runs, fit
        >>> run = fit("algo=a2c", "env=Pendulum-v1", "episodes=1", run_dir="runs/a2c")
        Training A2C on Pendulum-v1, ...
        >>> comparison = compare_runs("runs", episodes=0)
        >>> [(row["algo"], row["runs"]) for row in comparison.rows]
        [('a2c', 1)]
        >>> (comparison.path / "report.html").exists()
        True
    """

    path: Path
    rows: list[Tree]
    notes: list[str]

    def __repr__(self) -> str:
        return tables.as_markdown([tables.format_row(row) for row in self.rows]) + "\n".join(self.notes)


def write_report(found: list[Group], out: Path, evaluation: Evaluation | None = None) -> Comparison:
    """Write the tables, plots and reports into ``out``.

    :param evaluation: results of evaluating the policies, used only if there is a single group
    """
    summaries = [tables.summarize_group(group) for group in found]
    rows = [tables.format_row(row) for row in summaries]
    keys = [tables.get_sort_keys(row) for row in summaries]
    template, context = "many_groups", contents.get_many_groups_context(found)
    # The curves-*.png images are written for a single group too.
    images = context["images"]
    if len(found) == 1:
        template, context = (
            "one_group",
            contents.get_one_group_context(found[0], evaluation or Evaluation()),
        )
    for name, content in (images | context["images"]).items():
        files.write_output(out / name, content, files.ANY_CONTENT)
    texts = {
        "table.csv": tables.as_csv(summaries),
        "table.md": tables.as_markdown(rows),
        "report.md": render(template, "markdown", rows=rows, keys=keys, **context),
        "report.html": render(template, "html", rows=rows, keys=keys, **context),
    }
    for name, text in texts.items():
        files.write_output(out / name, text, _SIGNATURES[name])
    records = [record for group in found for record in group.records]
    notes = [
        *(f"Warning: {fault}" for record in records for fault in record.faults),
        *(f"Left out: {record.name}, since {record.left_out}." for record in records if record.left_out),
        f"Wrote {out / 'report.html'} on {plural(len(records), 'run')}, with report.md, tables and plots.",
    ]
    return Comparison(out, summaries, notes)
