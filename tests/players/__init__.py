"""Mock Unity players: separate programs that share no protocol code with the package."""

import json
import shlex
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def make_player(folder, protocol, name="Player.x86_64", **quirks):
    """Write an executable mock player. ``World`` lists the quirks."""
    if sys.platform == "win32":
        import pytest

        pytest.skip("A mock player is a shell script")
    path = Path(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    command = shlex.join([sys.executable, "-m", f"tests.players.{protocol}", json.dumps(quirks)])
    beside_it = 'cd "$(dirname "$0")"\n' if protocol == "academy" else ""  # Its ledger goes there.
    path.write_text(f'#!/bin/sh\n{beside_it}PYTHONPATH={shlex.quote(str(ROOT))} exec {command} "$@"\n')
    path.chmod(0o755)
    return path
