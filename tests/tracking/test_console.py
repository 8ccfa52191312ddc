import contextlib
import os
import re
import subprocess
import sys

import pytest

from tests.helpers import posix, tiny, train_run


@pytest.mark.slow
@posix
def test_terminal_gets_progress_bar(tmp_path):
    reader, writer = os.openpty()
    arguments = [sys.executable, "-m", "sb3_control", *tiny(), "episodes=9", f"hydra.run.dir={tmp_path}"]
    terminal = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(arguments, stdout=writer, env=terminal) as process:
        os.close(writer)  # so that reading ends when the command does
        seen = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(reader, 4096):
                seen += chunk
    os.close(reader)
    assert process.returncode == 0
    assert b"Finished after 9" in seen
    assert b"episode 9/9  score" in seen
    assert b" left" in seen
    assert b"episode 3  score" not in seen


@pytest.mark.parametrize("threshold", ["null", 99])
def test_not_solved_needs_solve_rule(tmp_path, capsys, threshold):
    train_run(tmp_path, *tiny(), "episodes=1", f"env.solve_score={threshold}")
    assert ("without solving" in capsys.readouterr().out) == (threshold == 99)
    assert not re.search(r"\d{10}", (tmp_path / "scores.csv").read_text())
