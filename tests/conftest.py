import functools
import logging
import os
from pathlib import Path
from unittest import mock

import pytest

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", SDL_VIDEODRIVER="dummy")
os.environ.setdefault("OMP_NUM_THREADS", "1")
for name in ("PROJECT", "ENTITY", "NAME", "TAGS", "DIR", "RUN_GROUP", "RUN_ID", "SWEEP_ID"):
    os.environ.pop(f"WANDB_{name}", None)


@pytest.fixture(scope="session", autouse=True)
def wandb_home(tmp_path_factory):
    """Keep W&B's staging area and cache out of the user's home."""
    home = str(tmp_path_factory.mktemp("wandb"))
    os.environ.update(WANDB_DATA_DIR=home, WANDB_CACHE_DIR=home, WANDB_CONFIG_DIR=home)


@pytest.fixture(scope="session", autouse=True)
def real_curve():
    """Skip ``curve.png``, a fifth of a tiny run's time. Yield a context manager that restores it."""
    from sb3_control.tracking import base

    real = base.curve_png
    with mock.patch.object(base, "curve_png", lambda *_: None):
        yield lambda: mock.patch.object(base, "curve_png", real)


@pytest.fixture(scope="session", autouse=True)
def fail_on_diagnosis_error():
    """Fail the test on an error in the diagnosis, which training would only log."""

    def check(record):
        assert "is incomplete" not in str(record.msg)
        return True

    logging.getLogger("sb3_control").addFilter(check)


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("SB3_CONTROL_REFERENCE_DATA")
    if not folder:
        pytest.skip("SB3_CONTROL_REFERENCE_DATA does not name the recordings of real Unity players")
    return Path(folder)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, real_curve):
    """Return a function that gives a finished tiny run, logged to W&B. It is shared, so only read it."""
    from tests.helpers import tiny, train_run

    @functools.cache
    def get_run(algo="ddpg"):
        overrides = [*tiny(algo), "episodes=5", "wandb.mode=offline", f"wandb.video={algo == 'ddpg'}"]
        with real_curve():
            return train_run(
                tmp_path_factory.mktemp(algo), *overrides, "env.solve_score=0.01", "env.solve_window=5"
            )

    return get_run
