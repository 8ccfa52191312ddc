"""Runs on the mock scenes of ``tests.players.games``."""

import json

import numpy as np

from sb3_control import export_policy, fit
from tests.helpers import QUIET
from tests.players import make_player


def scene(folder, game, **quirks):
    return ["env=unity", f"env.executable={make_player(folder, 'academy', game=game, **quirks)}"]


def train(folder, game, *overrides, name="run", **quirks):
    return fit("algo=ppo", *scene(folder, game, **quirks), *QUIET, *overrides, run_dir=folder / name)


def ledger(folder, behavior, seed=0):
    """Return the episode returns that the mock player has logged since its last reset."""
    lines = (folder / f"ledger-{seed}.jsonl").read_text().rpartition('["reset"]\n')[2].splitlines()
    return np.array([episode[1] for episode in map(json.loads, lines) if episode[0].startswith(behavior)])


def for_unity(run, behavior=None, **options):
    out = run.path.parent / f"{behavior}.onnx"
    return export_policy(run, out, format="mlagents", behavior=behavior, **options).path
