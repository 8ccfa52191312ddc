"""Hydra configs. Importing the package registers the schemas' defaults and our resolvers."""

import hashlib
import re
from functools import partial

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from sb3_control.config.commands import Compare, Dashboard, Diagnose, Enjoy, Export, Tune
from sb3_control.config.compose import RECIPE_RESOLVER, choose_general_recipe
from sb3_control.config.env import Env
from sb3_control.config.fields import defaults
from sb3_control.config.schema import Config
from sb3_control.config.secrets import mask_home


def job_name(overrides: str) -> str:
    """Return a directory name for a job's overrides: ``algo=ppo,seed=1`` becomes ``algo-ppo_seed-1``.

    If the name has to be shortened or sanitized, a hash keeps it unique.
    """
    name = re.sub(r"(^|,)\+*", r"\1", mask_home(overrides)).translate(str.maketrans("=,", "-_", "[]"))
    safe = re.sub(r"[^\w.+-]+", "-", name)[:100].strip(".")
    return (name or "job") if safe == name else f"{safe}_{hashlib.sha256(overrides.encode()).hexdigest()[:6]}"


OmegaConf.register_new_resolver("sb3_control.job_name", job_name, replace=True)
OmegaConf.register_new_resolver(RECIPE_RESOLVER, partial(choose_general_recipe, ()), replace=True)

for _schema in (Config, Env, Enjoy, Diagnose, Compare, Export, Tune, Dashboard):
    ConfigStore.instance().store(
        _schema.__name__.lower(), defaults(_schema), "schema", "env" if _schema is Env else "_global_"
    )
