import contextlib
import os
import re
import subprocess
import sys

import pytest

from tests.helpers import posix, tiny, train_run


@pytest.mark.slow
@posix
def test_a_terminal_gets_a_progress_bar(tmp_path):
    ours, theirs = os.openpty()
    arguments = [sys.executable, "-m", "sb3_control", *tiny(), "episodes=9", f"hydra.run.dir={tmp_path}"]
    terminal = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(arguments, stdout=theirs, env=terminal) as process:
        os.close(theirs)  # so that reading ends when the command does
        seen = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                seen += chunk
    os.close(ours)
    assert process.returncode == 0 and b"Finished after 9" in seen
    assert b"episode 9/9  score" in seen and b" left" in seen and b"episode 3  score" not in seen


@pytest.mark.parametrize("threshold", ["null", 99])
def test_only_a_task_with_a_solve_rule_is_not_solved(tmp_path, capsys, threshold):
    train_run(tmp_path, *tiny(), "episodes=1", f"env.solve_score={threshold}")
    assert ("not solved" in capsys.readouterr().out) == (threshold == 99)
    assert not re.search(r"\d{10}", (tmp_path / "scores.csv").read_text())
