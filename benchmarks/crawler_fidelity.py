"""Policies from the real Crawler on both drive models. Needs SB3_CONTROL_REFERENCE_DATA."""

import os
from pathlib import Path

import numpy as np

from sb3_control.wrappers import CrawlerScene
from tests.reference import first_returns, noisy, real_policy

from .common import table

AGENTS = 192
REAL = {
    "legalaspro_sac": (0.02, 2300, 913),
    "legalaspro_td3": (0.2, 1880, 752),
    "riley_ppo": (0.1, 1430, None),
}


def rows(folder):
    rng = np.random.default_rng(0)
    policies = {name: noisy(real_policy(folder, name), noise, rng) for name, (noise, *_) in REAL.items()}
    policies["random"] = lambda obs: rng.uniform(-1, 1, (len(obs), 20))
    for name, policy in policies.items():
        returns, lengths = [], []
        for drive in ("slerp", "per_axis"):
            total, length = first_returns(CrawlerScene(AGENTS, drive), policy, 1001)
            returns.append(f"{total.mean():.0f} ± {total.std() / AGENTS**0.5:.0f}")
            lengths.append(f"{length.mean():.0f} ± {length.std() / AGENTS**0.5:.0f}")
        _, real_return, length = REAL.get(name, (None, 21, 208))
        yield name, real_return, *returns, length, *lengths


if __name__ == "__main__":
    header = ["Policy", "Reward: real", "slerp", "per axis", "Life: real", "slerp", "per axis"]
    table(header, rows(Path(os.environ["SB3_CONTROL_REFERENCE_DATA"]) / "crawler"))
