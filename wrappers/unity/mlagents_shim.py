"""This module imports ``mlagents-envs`` 0.28.0 beside current protobuf and Python.

It is the newest release without a ceiling on Python and NumPy, but its generated ``*_pb2`` modules use an
API that protobuf has dropped. We take the descriptor out of each, without running it, and build the classes.
"""

import ast
import importlib
import importlib.abc
import importlib.util
import sys
import threading
import types
from collections.abc import Sequence
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import Descriptor
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper


class _Messages(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self) -> None:
        self._pool = descriptor_pool.DescriptorPool()

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not (path and name.startswith("mlagents_envs.") and name.endswith("_pb2")):
            return None
        return ModuleSpec(name, self, origin=str(Path(path[0], f"{name.rpartition('.')[2]}.py")))

    def exec_module(self, module: Any) -> None:
        tree = ast.parse(Path(module.__spec__.origin).read_bytes())
        call: Any = next(node for node in ast.walk(tree) if getattr(node, "arg", None) == "serialized_pb")
        serialized = call.value.args[0].value.encode("latin1")
        for dependency in descriptor_pb2.FileDescriptorProto.FromString(serialized).dependency:
            importlib.import_module(dependency.removesuffix(".proto").replace("/", ".") + "_pb2")
        module.DESCRIPTOR = self._pool.AddSerializedFile(serialized)
        for name, descriptor in module.DESCRIPTOR.message_types_by_name.items():
            setattr(module, name, _message_class(descriptor, module.__name__))
        for name, enum in module.DESCRIPTOR.enum_types_by_name.items():
            vars(module).update(
                {name: EnumTypeWrapper(enum), **{value.name: value.number for value in enum.values}}
            )


def _message_class(descriptor: Descriptor, module: str) -> type:
    message = message_factory.GetMessageClass(descriptor)
    message.__module__ = module
    for nested in descriptor.nested_types:
        setattr(message, nested.name, _message_class(nested, module))
    return message


class _StrictVersion:
    """This has what the library uses of distutils, which Python 3.12 removed."""

    def __init__(self, text: str) -> None:
        self.version = tuple(map(int, text.split(".")))


_loading = threading.Lock()


def environment_module() -> types.ModuleType:
    """Return ``mlagents_envs.environment``, with the side channels loaded too."""
    with _loading:  # Players are launched side by side.
        return _loaded()


@cache
def _loaded() -> types.ModuleType:
    sys.meta_path.insert(0, _Messages())
    stand_in: Any = types.ModuleType("distutils.version")
    stand_in.StrictVersion = _StrictVersion
    lent = sys.modules.setdefault("distutils.version", stand_in) is stand_in
    try:
        module = importlib.import_module("mlagents_envs.environment")
    finally:
        if lent:
            del sys.modules["distutils.version"]
    return module
