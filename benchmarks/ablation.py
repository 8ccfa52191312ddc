"""The default DDPG recipe with one part taken out: ``python -m benchmarks.ablation``."""

from statistics import fmean

from .common import table, trained

SEEDS = (61, 62, 63)
EPISODES = 3
CHANGES = {
    "Nothing": [],
    "Derived features": ["features=raw"],
    "Priorities": ["replay.prioritized=false"],
    "Wide early noise": ["noise.sigma=0.2"],
    "SiLU": ["net.activation=relu"],
    "Layer norm": ["net.norm=none"],
    "The normalizer": ["normalize.obs=false"],
    "Reward scaling": ["reward_scale=1"],
    "The short horizon": ["algo.gamma=0.99"],
    "Quick targets": ["algo.tau=0.005"],
}


def measure(part):
    overrides = [*CHANGES[part], f"episodes={EPISODES}"]
    runs = [trained(f"ablation/{'_'.join(overrides)}/{seed}", *overrides, f"seed={seed}") for seed in SEEDS]
    firsts = ", ".join(str(run.summary["first_episode_at_threshold"] or "none") for run in runs)
    means = ", ".join(f"{fmean(row.score for row in run.scores()):.1f}" for run in runs)
    return part, " ".join(f"`{change}`" for change in CHANGES[part]), firsts, means


if __name__ == "__main__":
    table(["Taken out", "By", "First 30", f"Mean of 1-{EPISODES}"], map(measure, CHANGES))
