import os
from pathlib import Path

import pytest

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", SDL_VIDEODRIVER="dummy")
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def wandb_home(tmp_path_factory):
    """Keep W&B's staging area and cache out of the user's home."""
    home = str(tmp_path_factory.mktemp("wandb"))
    os.environ.update(WANDB_DATA_DIR=home, WANDB_CACHE_DIR=home, WANDB_CONFIG_DIR=home)


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("SB3_CONTROL_REFERENCE_DATA")
    if not folder:
        pytest.skip("SB3_CONTROL_REFERENCE_DATA does not name the recordings of real Unity players")
    return Path(folder)
