from pathlib import Path

import pytest
import yaml

from sb3_control import learn
from tests.players import make_player


@pytest.fixture
def run_learn(tmp_path, monkeypatch):
    """Return ``run(game, settings, *flags, **quirks)``, which trains a mock player into ``results/run``."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "disabled")

    def run(game, settings, *flags, player="academy", **quirks):
        Path("trainer.yaml").write_text(settings if isinstance(settings, str) else yaml.safe_dump(settings))
        build = make_player(tmp_path, player, game=game, **quirks)
        learn.main(["trainer.yaml", f"--env={build}", "--run-id=run", "--seed=0", *flags])
        return Path("results/run")

    return run
