"""The examples in docstrings."""

import doctest
from importlib import import_module

import pytest

from tests.helpers import ROOT

MODULES = [
    ".".join(("sb3_control", *path.relative_to(ROOT).with_suffix("").parts))
    .replace("sb3_control.sb3_control", "sb3_control")
    .removesuffix(".__init__")
    for top in ("sb3_control", "wrappers")
    for path in sorted((ROOT / top).rglob("*.py"))
    if ">>> " in path.read_text()
]


@pytest.mark.slow
@pytest.mark.parametrize("name", MODULES)
def test_examples(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "disabled")
    failed, attempted = doctest.testmod(import_module(name), optionflags=doctest.ELLIPSIS)
    assert attempted > 0
    assert failed == 0
