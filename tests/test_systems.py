"""Injected failures of Windows, macOS and read-only installs."""

import multiprocessing
import os
import re
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from numba.core import caching
from sb3_control.wrappers.sim import reacher_physics as physics
from sb3_control.wrappers.sim.compiled import _CompileNotice

from sb3_control import fit, open_run, wrappers
from sb3_control.agents import normalize
from sb3_control.cli import launch
from sb3_control.errors import Interrupted
from sb3_control.utils import files, terminal
from tests.helpers import posix, tiny, train_run


@pytest.fixture
def open_files(monkeypatch):
    """Names of files that cannot be replaced or deleted. One that maps to True cannot be written either."""
    names = {}

    def guard(owner, function, target, refuses):
        real = getattr(owner, function)

        def guarded(*arguments, **options):
            if refuses(names.get(Path(str(arguments[target])).name), arguments):
                raise PermissionError(13, "The file is in use")
            return real(*arguments, **options)

        monkeypatch.setattr(owner, function, guarded)

    guard(Path, "replace", 1, lambda hold, _: hold is not None)
    guard(Path, "unlink", 0, lambda hold, _: hold is not None)
    guard(Path, "open", 0, lambda hold, arguments: hold and arguments[1:2] == ("a",))
    guard(files.shutil, "copyfile", 1, lambda hold, _: hold)
    monkeypatch.setattr(files.time, "sleep", lambda _: None)
    return names


def at_episodes(actions):
    def callback(variables, _):
        actions.get(variables["self"].num_timesteps / 60, lambda: None)()
        return True

    return callback


def test_open_files_are_still_written(tmp_path, open_files):
    hold = at_episodes({1: lambda: open_files.update(dict.fromkeys(["summary.json", "last.pt"], False))})
    run = train_run(tmp_path, *tiny(), "episodes=3", "checkpoint.steps=50", callback=hold)
    assert run.summary["status"] == "finished"
    assert run.policy("last")["env_steps"] == 180


@pytest.mark.slow
@pytest.mark.parametrize("released", [True, False])
def test_locked_files_lose_no_rows(tmp_path, open_files, released):
    locks = dict.fromkeys(["scores.csv", "summary.json", "best.pt"], True)
    events = {1: lambda: open_files.update(locks), 3: open_files.clear if released else dict}
    run = train_run(tmp_path, *tiny(), "episodes=4", callback=at_episodes(events))
    assert [row.episode for row in run.scores()] == [1, 2, 3, 4]
    open_files.clear()
    run = open_run(tmp_path) if released else fit(f"resume={tmp_path}")
    assert (tmp_path / "scores.csv").read_text().count("\n") == 5
    assert run.summary["status"] == "finished"
    assert not (tmp_path / "scores.waiting.csv").exists()


def test_resaved_scores_are_backed_up(tmp_path):
    path = tmp_path / "scores.csv"
    resave = at_episodes({2: lambda: path.write_text(path.read_text().replace(",", ";").strip())})
    assert len(train_run(tmp_path, *tiny(), "episodes=4", callback=resave).scores()) == 4
    assert ";" in (tmp_path / "checkpoints/superseded/scores.csv").read_text()


def test_ctrl_break_writes_a_checkpoint(tmp_path, monkeypatch):
    if not hasattr(signal, "SIGBREAK"):
        monkeypatch.setattr(signal, "SIGBREAK", signal.SIGWINCH, raising=False)
    with pytest.raises(Interrupted):
        train_run(
            tmp_path,
            *tiny(),
            "episodes=5",
            callback=at_episodes({2: lambda: signal.raise_signal(signal.SIGBREAK)}),
        )
    assert open_run(tmp_path).policy("last")["env_steps"] == 120


def test_windows_stop_waits_for_workers(monkeypatch):
    worker = SimpleNamespace(name="LokyProcess-1", terminate=pytest.fail)
    monkeypatch.setattr(multiprocessing, "active_children", lambda: [worker])
    monkeypatch.setattr(launch, "sys", SimpleNamespace(platform="win32"))
    with launch._forward_signals():
        signal.raise_signal(signal.SIGINT)
        with pytest.raises(Interrupted):
            signal.raise_signal(signal.SIGINT)


def test_gradient_clipping_without_foreach(tmp_path, monkeypatch):
    for name in ("_has_foreach_support", "_device_has_foreach_support"):
        monkeypatch.setattr(f"torch.nn.utils.clip_grad.{name}", lambda *_: False)
    assert train_run(tmp_path, *tiny(), "episodes=1", "optim.max_grad_norm=0.1").summary["updates"]


def test_kernels_compile_without_cache(monkeypatch, caplog):
    def read_only(_):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", read_only)
    assert wrappers.compiled(lambda value: value + 1)(1) == 2
    assert "NUMBA_CACHE_DIR" in caplog.text


def test_windows_gets_double_quotes(monkeypatch):
    monkeypatch.setattr(terminal, "sys", SimpleNamespace(platform="win32"))
    quoted = map(terminal.shell_argument, [r"resume=C:\runs\a", r"resume=C:\R&D\a", "run_dir=a b"])
    assert list(quoted) == [r"resume=C:\runs\a", r'"resume=C:\R&D\a"', '"run_dir=a b"']


@posix
def test_command_names_this_interpreter(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    assert terminal.command("x") == "python -m x"
    monkeypatch.setenv("PATH", os.devnull)
    assert Path(terminal.command("x").removesuffix(" -m x").strip("'")).samefile(sys.executable)


def test_compilation_is_announced_once(capsys):
    notice = _CompileNotice()
    for kernel in (normalize._update_moments, physics.step, physics.observe):
        notice.on_start(SimpleNamespace(data={"dispatcher": kernel}))
    assert re.fullmatch(r"Compiling the Reacher simulator once, for about \d+ s.\n", capsys.readouterr().err)
