import contextlib
import os
import subprocess
import sys

from tests.helpers import posix, tiny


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
