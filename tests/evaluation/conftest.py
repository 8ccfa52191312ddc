import json

import pytest

from sb3_control import enjoy
from sb3_control.config.overrides import rewrite


@pytest.fixture
def play(tmp_path):
    """Return a function that runs ``enjoy`` for two episodes and returns its report."""

    def run_enjoy(*arguments):
        enjoy.main(rewrite(["episodes=2", f"report={tmp_path / 'report.json'}", *arguments]))
        return json.loads((tmp_path / "report.json").read_text())

    return run_enjoy
