"""This module turns directories of runs into the files of a comparison."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from .. import envs
from ..config.commands import Compare, Enjoy
from ..config.compose import choices, groups_of
from ..config.fields import Role, Tree, flatten, validate, within
from ..config.overrides import WHOLE_KEYS, prepare, written
from ..config.resolve import yielded
from ..config.schema import Config, has_role, plain
from ..config.secrets import shareable, shareable_text, without_home
from ..config.validation import needed_for
from ..errors import UserError
from ..evaluation.episodes import record_clip, watch
from ..evaluation.video import CLIP_BYTES
from ..policy.load import saved_policy, trusted_config
from ..runs.curve import Record
from ..runs.directory import VIDEO, Run, find_runs
from ..train.request import read_request
from ..utils import files
from ..utils.terminal import shell_argument
from . import contents, groups, reading, tables
from .contents import Played
from .groups import Group
from .render import render

# MERGED: For the report on one group of runs, this plays their policies and finds the command that repea

MOST_PLAYED = 10


def played(group: Group, options: Compare) -> Played:
    runs = [Run(record.path) for record in group.drawn if record.path]
    shown = Played()
    if not runs:
        return shown
    with contextlib.suppress(UserError):
        shown.command = repeat_command(runs)
    try:
        for run in runs[:MOST_PLAYED] if options.episodes else ():
            _play(run, options, shown)
    except UserError as error:
        shown.obstacle = shareable_text(str(error), _stored(run))
    with contextlib.suppress(Exception):  # A task that cannot be drawn has no clip.
        shown.clip = _own_clip(runs[0]) or (_new_clip(runs[0], options.trust) if shown.scores else None)
    return shown


def _stored(run: Run) -> Tree:
    with contextlib.suppress(UserError):
        return run.config()
    return {}


def _play(run: Run, options: Compare, shown: Played) -> None:
    config = trusted_config(run, options.trust)
    if config.env.backend == "Unity" and (run.evaluations() or not config.env.builtin):
        raise UserError("A report starts no Unity player.")
    env = config.env.without_player()
    envs.check_scene(env)
    rows, _, returns = watch(
        env, saved_policy(config, run.policy("best")), Enjoy(episodes=options.episodes, render=False)
    )
    shown.scores.append([row.score for row in rows])
    shown.returns += returns
    shown.backend = env.backend


def _own_clip(run: Run) -> bytes | None:
    with contextlib.suppress(files.Damaged):
        if (clip := files.read_bytes(run.path / VIDEO, CLIP_BYTES)).startswith(b"GIF8"):
            return clip
    return None


def _new_clip(run: Run, trust: bool) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        record_clip(trusted_config(run, trust), run.policy("best"), Path(folder, VIDEO))
        return Path(folder, VIDEO).read_bytes()


def repeat_command(runs: list[Run]) -> str | None:
    """Build the command from the saved settings, so that it holds whatever today's recipes are."""
    runs = [run.parent() or run for run in runs]
    config = runs[0].checked_config()
    if config.env.is_function:
        return None
    config = validate(Config, shareable(plain(config)))
    chosen = _choices(runs[0], config)
    usual = plain(read_request(chosen, None, None).plan().config)
    seeds = list(dict.fromkeys(str(run.checked_config().seed) for run in runs))
    words = [
        *(["-m"] if len(seeds) > 1 else []),
        *chosen,
        *_differences(config, usual),
        f"seed={','.join(seeds)}",
    ]
    return " ".join(["python -m sb3_control", *map(shell_argument, words)])


def _choices(run: Run, config: Config) -> list[str]:
    typed = run.meta.get("arguments")
    ours = [f"experiment={name}" for name in choices("experiment")]
    chosen = [f"{group}={name}" for group, name in groups_of(plain(config)).items()]
    chosen += [choice for choice in ours if isinstance(typed, list) and choice in typed]
    needed = {"env.executable": config.env.executable, "env.editor": config.env.editor}
    needed["env.id"] = "env=gym" in chosen and config.env.id
    return [*chosen, *(_override(key, value) for key, value in needed.items() if value)]


def _differences(saved: Config, usual: Tree) -> Iterator[str]:
    wanted, there = _options(plain(saved)), _options(usual)
    yield from (f"~{key}" for key in there if key not in wanted and there[key] is not None)
    there = there | yielded([key for key in wanted if there.get(key) != wanted[key]])
    for key, value in wanted.items():
        matters = not (has_role(key, Role.LOGGING | Role.LABEL) or needed_for(saved, key))
        if matters and (key not in there or there[key] != value):
            yield _override(key if key in there else f"+{key}", value)


def _options(values: Tree) -> Tree:
    options = {key: value for key, value in flatten(values).items() if not within(key, WHOLE_KEYS)}
    options["net.extractor"] = values["net"]["extractor"]
    return options | {"algo.policy_kwargs.net_arch": values["algo"].get("policy_kwargs", {}).get("net_arch")}


def _override(key: str, value: object) -> str:
    """Return an override, without quotes where the command line needs none."""
    exact = f"{key}={str(value).lower() if isinstance(value, bool) else written(value)}"
    is_word = isinstance(value, str) and re.fullmatch(
        r"(?!(?i:null|true|false|inf|nan|none)$)[a-zA-Z_][\w.-]*", value
    )
    return f"{key}={value}" if is_word or value == "none" or prepare([f"{key}={value}"]) == [exact] else exact


# MERGED: This module turns directories of runs into the files of a comparison.

_MARKS = {
    "report.html": b"<title>sb3_control report",
    "report.md": b"# sb3_control report",
    "table.csv": b"final_score,final_low",
    "table.md": b"| To threshold | To solved |",
}
"""Each file has these bytes if it is ours."""


def read_runs(roots: Sequence[Path]) -> list[Record]:
    """Each is named by its path below what the roots have in common."""
    records: dict[Path, Record] = {}
    for root in roots:
        if not os.path.isdir(root):  # noqa: PTH112
            raise UserError(f"There is no directory {root}.")
        for path in find_runs(root):
            records[path.resolve()] = reading.read(path, _name(path, roots))
    if not records:
        raise UserError(f"There are no runs below {', '.join(map(str, roots)) or 'runs=[]'}.")
    return list(records.values())


def _name(run: Path, roots: Sequence[Path]) -> str:
    place, *tops = (Path(without_home(os.path.abspath(path))).parts for path in (run, *roots))  # noqa: PTH100
    shared = len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*tops, strict=False))))
    return str(Path(*place[shared:] or place[-1:]))


def check_out(out: Path) -> None:
    """Refuse a directory in which the report would overwrite someone else's file."""
    for name, mark in _MARKS.items():
        files.check_output_path(out / name, mark)


@dataclass(frozen=True)
class Comparison:
    """This describes a report that has been written."""

    path: Path
    """This directory holds its files."""
    rows: list[Tree]
    """These are the rows of ``table.csv``, one for each group of runs."""
    notes: list[str]

    def __repr__(self) -> str:
        return tables.as_markdown([tables.readable(row) for row in self.rows]) + "\n".join(self.notes)


def write_report(found: list[groups.Group], out: Path, played: contents.Played | None = None) -> Comparison:
    """Write the tables, plots and reports into ``out``."""
    check_out(out)
    figures = [tables.figures(group) for group in found]
    rows = [tables.readable(row) for row in figures]
    keys = [tables.sort_keys(row) for row in figures]
    template, values = "many_groups", contents.many_groups_contents(found)
    images = values["pictures"]
    if len(found) == 1:
        template, values = "one_group", contents.one_group_contents(found[0], played or contents.Played())
    for name, content in (images | values["pictures"]).items():
        files.write_output(out / name, content, files.ANY)
    texts = {
        "table.csv": tables.as_csv(figures),
        "table.md": tables.as_markdown(rows),
        "report.md": render(template, "markdown", rows=rows, keys=keys, **values),
        "report.html": render(template, "html", rows=rows, keys=keys, **values),
    }
    for name, text in texts.items():
        files.write_output(out / name, text, _MARKS[name])
    return Comparison(out, figures, _notes([record for group in found for record in group.records], out))


def _notes(records: list[Record], out: Path) -> list[str]:
    return [
        *(f"Warning: {fault}" for record in records for fault in record.faults),
        *(f"Left out: {record.name}, since {record.left_out}." for record in records if record.left_out),
        f"{len(records)} run(s). Wrote {out / 'report.html'}, report.md, table.csv, table.md and the plots.",
    ]
