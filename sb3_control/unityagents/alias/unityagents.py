"""Alias that replaces itself in ``sys.modules`` with ``sb3_control.unityagents``."""

import sys
from importlib import import_module

sys.modules["unityagents"] = import_module("sb3_control.unityagents")
for _part in ("brain", "environment", "exception"):
    sys.modules[f"unityagents.{_part}"] = sys.modules["unityagents"]
