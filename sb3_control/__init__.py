"""Train agents in Unity and Gymnasium envs with Stable-Baselines3, Hydra and Weights & Biases.

``__init__.pyi`` lists the public names. Each loads on first use, so that importing the package is quick.
"""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

import lazy_loader

__version__ = "0.3.0"

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = sorted(set(_names) - {"agents", "callbacks", "unityagents", "wrappers"})


class _CheckoutFinder:
    """Find ``conf`` and ``wrappers`` beside this package. Only an installed wheel has them inside it."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        is_ours = name in (f"{__name__}.conf", f"{__name__}.wrappers")
        return PathFinder.find_spec(name, [str(Path(__file__).resolve().parents[1])]) if is_ours else None


if not Path(__file__).with_name("conf").is_dir():
    sys.meta_path.insert(0, _CheckoutFinder())
