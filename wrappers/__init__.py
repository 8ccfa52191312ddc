"""Envs with many agents, and their Gymnasium and SB3 adapters.

Importing this package registers ``sb3_control/Reacher-v0`` and ``sb3_control/Crawler-v0``.
``__init__.pyi`` lists its names. Each loads on first use, so Numba and gRPC load only if needed.
"""

import gymnasium
import lazy_loader

from .scene import BUILTIN_ENVS

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

for _env in BUILTIN_ENVS.values():
    gymnasium.register(
        _env.id,
        entry_point=f"{_env.package}:{_env.name}Env",
        vector_entry_point=f"{_env.package}:{_env.name}VectorEnv",
    )
