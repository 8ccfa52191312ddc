"""The order of imports, which ``pyproject.toml`` lists."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.helpers import ROOT


def lint_imports(folder):
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_imports_run_down_the_layers(tmp_path):
    """On a copy that is laid out as the installed package is."""
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    skipped = shutil.ignore_patterns("__pycache__", "*.pyi")
    for source, target in (("sb3_control", ""), ("wrappers", "wrappers"), ("conf", "conf")):
        shutil.copytree(ROOT / source, tmp_path / "sb3_control" / target, ignore=skipped)
    result = lint_imports(tmp_path)
    assert result.returncode == 0, result.stdout
    (tmp_path / "sb3_control/config/upward.py").write_text("from ..train import session")
    assert "config.upward" in lint_imports(tmp_path).stdout


def test_the_wheel_lists_every_package():
    found = {
        path.parent.relative_to(ROOT)
        for top in ("sb3_control", "wrappers", "conf")
        for path in (ROOT / top).rglob("__init__.py")
    }
    listed = set(re.findall(r'^    "(sb3_control[\w.]*)",$', (ROOT / "pyproject.toml").read_text(), re.M))
    assert {
        ".".join(("sb3_control", *path.parts)).replace("sb3_control.sb3_control", "sb3_control")
        for path in found
    } <= listed
