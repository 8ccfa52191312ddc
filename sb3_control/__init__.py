"""This package joins Stable-Baselines3, Hydra and Weights & Biases to train agents in Unity's scenes.

Every name loads on first use, so that importing this package is quick.
"""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from .errors import Diverged, Interrupted, UserError

__version__ = "0.3.0"

# In a checkout, conf/ and wrappers/ lie beside this package; once installed, they lie inside it.
_here = Path(__file__).resolve().parent
if not (_here / "conf").is_dir():
    __path__.append(str(_here.parent))

__all__ = [
    "Comparison",
    "Config",
    "Diagnosis",
    "Diverged",
    "Evaluation",
    "Exported",
    "Interrupted",
    "Policy",
    "Run",
    "Tuning",
    "UserError",
    "compare_runs",
    "configure",
    "diagnose_run",
    "evaluate",
    "export_policy",
    "fit",
    "load_policy",
    "make_env",
    "open_run",
    "tune_settings",
]

if TYPE_CHECKING:
    from .api import (
        Exported,
        Run,
        compare_runs,
        configure,
        diagnose_run,
        evaluate,
        export_policy,
        fit,
        load_policy,
        make_env,
        open_run,
        tune_settings,
    )
    from .config.schema import Config
    from .diagnosis.finished_run import Diagnosis
    from .evaluation.watch import Evaluation
    from .policy.policy import Policy
    from .report.write import Comparison
    from .search.tuning import Tuning
else:

    def __getattr__(name: str) -> object:
        if name in __all__:
            return getattr(import_module(".api", __name__), name)
        if name.isidentifier() and not name.startswith("_") and find_spec(f".{name}", __name__):
            return import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, "agents", "callbacks", "wrappers"})
