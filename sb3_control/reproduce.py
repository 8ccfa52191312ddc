"""For the report on one group of runs, this plays their policies and finds the command that repeats them."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import files, request, scenes
from .config.commands import Compare, Enjoy
from .config.composition import choices, groups_of
from .config.effects import needed_for
from .config.overrides import WHOLE_KEYS, prepare, written
from .config.resolve import yielded
from .config.roles import Role
from .config.schema import Config, has_role, plain
from .config.secrets import shareable, shareable_text
from .config.tree import Tree, flatten, validate, within
from .errors import UserError
from .evaluation.episodes import record_clip
from .evaluation.video import CLIP_BYTES
from .evaluation.watch import watch
from .policy.loaders.run import saved_policy, trusted_config
from .report.groups import Group
from .report.one_group import Played
from .runs.directory import VIDEO, Run
from .terminal import shell_argument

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
    if config.env.backend == "Unity" and (run.evaluations() or not config.env.task):
        raise UserError("A report starts no Unity player.")
    env = config.env.without_player()
    scenes.check_scene(env)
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
    usual = plain(request.read(chosen, None, None).plan().config)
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
