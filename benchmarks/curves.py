"""Learning curves of the default recipes, with seed bands: ``python -m benchmarks.curves``.

It shares its runs with ``benchmarks.reacher``, and trains those that are missing.
"""

from pathlib import Path

from sb3_control.report import groups, plots, reading

from .reacher import solved

ALGORITHMS = ("ddpg", "td3", "sac", "d4pg", "tqc", "ppo", "a2c", "trpo")
SEEDS = (61, 62, 63)

if __name__ == "__main__":
    runs = [solved([f"algo={algo}", f"seed={seed}"]) for algo in ALGORITHMS for seed in SEEDS]
    found = groups.group(reading.read(run.path, run.path.name) for run in runs)
    Path("docs/curves.png").write_bytes(plots.plot_groups(found, scale="log"))
