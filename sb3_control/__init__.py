"""Stable-Baselines3, Hydra and Weights & Biases for Unity's Reacher and Crawler."""

from pathlib import Path

__version__ = "0.1.0"

# In a checkout, conf/ and wrappers/ lie beside this package; once installed, they lie inside it.
_here = Path(__file__).resolve().parent
if not (_here / "conf").is_dir():
    __path__.append(str(_here.parent))
