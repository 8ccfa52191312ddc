"""The built-in Reacher against data from the real one. Needs SB3_CONTROL_REFERENCE_DATA."""

import json
import os
from pathlib import Path

import numpy as np

from sb3_control.wrappers import ReacherScene
from tests.reference import play, real_policy
from tests.wrappers.test_reacher import POSITIONS, replay

from .common import table


def recordings(folder):
    for name in ("course_steps", "expert_steps"):
        data, rows, step = replay(folder / f"{name}.npz")
        error = np.abs(step.obs - data["obs"][rows + 1])[:, POSITIONS].max(axis=1)
        equal = (
            f"{np.mean(np.abs(step.reward - data['rew'][rows + 1]) < 1e-4):.2%}" if "rew" in data else None
        )
        yield name, len(rows), f"{np.median(error):.4f}", f"{np.quantile(error, 0.95):.4f}", equal


def policies(folder):
    for name, entry in json.loads((folder / "policies/index.json").read_text()).items():
        score = play(ReacherScene(300), real_policy(folder, name), 1001)[0].mean()
        yield name, entry["repo"], f"{entry['reported_score']:.1f}", f"{score:.1f}"


if __name__ == "__main__":
    data = Path(os.environ["SB3_CONTROL_REFERENCE_DATA"]) / "reacher"
    table(["Recording", "Steps", "Median error", "95th percentile", "Equal rewards"], recordings(data))
    table(["Policy", "Author's repository", "Reported", "Here"], policies(data))
