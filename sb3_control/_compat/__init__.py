"""Released names that have moved or retired. Nothing else in the package refers to this one.

``install`` adds an import hook. It gives each module in ``MOVED`` a ``__getattr__`` for its old names,
and makes a module that is gone exist again.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from .moved import MOVED

_PACKAGE = "sb3_control."


def _places(module_name: str) -> dict[str, tuple[str, str]]:
    """For each old name of a module, the module and the name that it has now."""
    places = {}
    for home, names in MOVED[module_name.removeprefix(_PACKAGE)].items():
        for entry in names.split():
            old, _, new = entry.partition("=")
            places[old] = (_PACKAGE + home, new or old)
    return places


def _add_old_names(module: ModuleType) -> None:
    places = _places(module.__name__)

    def look_up(name: str) -> object:
        if name not in places:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        home, new_name = places[name]
        return getattr(import_module(home), new_name)

    module.__dict__["__getattr__"] = look_up
    if not any(not name.startswith("_") for name in module.__dict__):  # for ``import *``
        module.__dict__["__all__"] = [name for name in places if not name.startswith("_")]


class _Present(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _add_old_names(module)


class _Gone(Loader):
    def exec_module(self, module: ModuleType) -> None:
        _add_old_names(module)


class _Finder(MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not fullname.startswith(_PACKAGE) or fullname.removeprefix(_PACKAGE) not in MOVED:
            return None
        spec = PathFinder.find_spec(fullname, path)
        if spec is None or spec.origin is None:
            return ModuleSpec(fullname, _Gone())
        spec.loader = _Present(fullname, spec.origin)
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())
