"""Inference with exported models in one of ``games``, fed as Unity's ``ModelRunner`` feeds them."""

from collections import defaultdict

import numpy as np
import onnxruntime

from .academy import Academy, as_observed


class ModelRunner:
    """Like Unity's, it zeroes the memory for a terminal row, then stores the model's output for zeros."""

    def __init__(self, path, quirks):
        onnxruntime.set_seed(1)
        self.session, self.quirks, self.memories = onnxruntime.InferenceSession(str(path)), quirks, {}
        self.inputs = {entry.name: entry.shape for entry in self.session.get_inputs()}

    def decide(self, rows):
        feeds = {}
        for k in range(len(rows[0]["sensors"])):
            values = [row["sensors"][k] * (not row["done"]) for row in rows]  # Nobody writes a terminal row.
            feeds[f"obs_{k}"] = [
                as_observed(each, self.quirks) if each.ndim == 3 else each for each in values
            ]
        if "action_masks" in self.inputs:
            feeds["action_masks"] = [~row["forbidden"] for row in rows]
        if "recurrent_in" in self.inputs:
            for row in (row for row in rows if row["done"]):
                self.memories.pop(row["id"], None)
            empty = np.zeros(self.inputs["recurrent_in"][1:])
            feeds["recurrent_in"] = [self.memories.get(row["id"], empty) for row in rows]
        results = self.session.run(None, {name: np.array(each, np.float32) for name, each in feeds.items()})
        named = dict(zip((entry.name for entry in self.session.get_outputs()), results, strict=True))
        for row, memory in zip(rows, named.get("recurrent_out", ()), strict=False):
            self.memories[row["id"]] = memory
        prefix = "deterministic_" if self.quirks.get("deterministic") else ""
        parts = [
            named.get(f"{prefix}{kind}_actions", [[]] * len(rows)) for kind in ("continuous", "discrete")
        ]
        return [action for action in zip(rows, *parts, strict=True) if not action[0]["done"]]


def act_randomly(rows, rng):
    for row in (row for row in rows if not row["done"]):
        yield (
            row,
            rng.uniform(-1, 1, row["agent"].continuous),
            [rng.choice(np.flatnonzero(~row["forbidden"]))] if row["agent"].branches else [],
        )


def play(models, episodes=400, **quirks):
    """Return the episode returns by full behavior name.

    ``models`` has a file for each behavior or team. The others act randomly.
    """
    academy, ledger = Academy(quirks, seed=77), defaultdict(list)
    runners = {name: ModelRunner(path, quirks) for name, path in models.items()}
    while len(academy.ledger) < episodes:
        actions = []
        for name, rows in academy.report().items():
            runner = runners.get(name) or runners.get(name.partition("?")[0])
            actions += runner.decide(rows) if runner else act_randomly(rows, academy.rng)
        academy.act(actions)
    for name, total, _ in academy.ledger:
        ledger[name].append(total)
    return {name: np.array(totals) for name, totals in ledger.items()}
