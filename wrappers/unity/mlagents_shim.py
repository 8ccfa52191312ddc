"""Compatibility layer for importing ``mlagents-envs`` 0.28.0 with current protobuf and Python.

That is the newest release without an upper bound on Python and NumPy, but its generated ``*_pb2`` modules
use an API that protobuf has dropped.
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


class _MessageImporter(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Importer that builds the classes of a ``*_pb2`` module from its descriptor, without running it."""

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
            setattr(module, name, _build_message_class(descriptor, module.__name__))
        for name, enum in module.DESCRIPTOR.enum_types_by_name.items():
            setattr(module, name, EnumTypeWrapper(enum))
            vars(module).update({value.name: value.number for value in enum.values})


def _build_message_class(descriptor: Descriptor, module: str) -> type:
    message = message_factory.GetMessageClass(descriptor)
    message.__module__ = module
    for nested in descriptor.nested_types:
        setattr(message, nested.name, _build_message_class(nested, module))
    return message


class _StrictVersion:
    """Replacement for the part of distutils that the library uses. Python 3.12 removed distutils."""

    def __init__(self, text: str) -> None:
        self.version = tuple(map(int, text.split(".")))


_import_lock = threading.Lock()


def environment_module() -> types.ModuleType:
    """Import and return ``mlagents_envs.environment``, which also loads the side channels."""
    with _import_lock:  # Players are launched from parallel threads.
        return _load_environment()


@cache
def _load_environment() -> types.ModuleType:
    sys.meta_path.insert(0, _MessageImporter())
    placeholder: Any = types.ModuleType("distutils.version")
    placeholder.StrictVersion = _StrictVersion
    is_inserted = sys.modules.setdefault("distutils.version", placeholder) is placeholder
    try:
        return importlib.import_module("mlagents_envs.environment")
    finally:
        if is_inserted:
            del sys.modules["distutils.version"]
