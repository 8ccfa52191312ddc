"""Whether the diagnosis is right and cheap: ``python -m benchmarks.diagnosis PART``."""

import argparse
import tempfile
import time
from pathlib import Path
from unittest import mock

from sb3_control import conf, fit, open_run
from sb3_control.callbacks.monitoring import Diagnostics

from .common import OUTPUTS, configure, table, trained
from .mistakes import MISTAKES

TO_NAME = {"reacher20": 120_120, "crawler": 120_000, "pendulum": 20_000}
"""Env steps within which a mistake must be reported. On Reacher, that is six episodes."""
CURED = {"reacher20": (15, 160_160), "crawler": (30, 150_000), "pendulum": (-400, 20_000)}
"""The mean of recent returns that shows a fix, and the env steps that it may take."""
LEARNT = {"reacher20": 30, "reacher1": 10, "crawler": 40, "pendulum": -250}
PUBLISHED = {  # CPU seconds
    "ddpg_paper": 900,
    "ddpg_sparse_updates": 400,
    "ddpg_big_batch": 300,
    "ddpg_fast_targets": 150,
    "ddpg_single_arm": 100,
    "a2c_gae": 100,
}


def watched(name, overrides, until, **limits):
    """Train until ``until`` holds for the summary, and return the summary."""
    name = f"diagnosis/{name}"
    overrides = [*overrides, "episodes=1000000", "stop_on_solve=false"]
    return trained(
        name, *overrides, until=lambda _: until(open_run(OUTPUTS / name).summary), **limits
    ).summary


def plant(env, index, seed):
    """Return the episode in which the mistake is reported, and whether the advice fixes it."""
    code, recipe, mistake = MISTAKES[env][index]
    name, overrides = f"{env}-{index}-{seed}", [f"env={env}", recipe, *mistake.split(), f"seed={seed}"]

    def named(summary):
        return next((finding for finding in summary["findings"] if finding["code"] == code), None)

    before = watched(name, overrides, lambda summary: named(summary) or summary["env_steps"] >= TO_NAME[env])
    if not (finding := named(before)):
        return None, False
    score, steps = CURED[env]
    if "experiment" in recipe:  # it is slow by design, so it is cured if the finding stays away
        score, steps = 0, TO_NAME[env]
    least = TO_NAME[env] if not score else before["env_steps"]

    def is_well(summary):
        return summary["recent_mean"] >= score and summary["env_steps"] >= least

    advice = finding["message"].rpartition("Try ")[2].split()
    after = watched(f"{name}-cure", [*overrides, *advice], lambda s: is_well(s) or s["env_steps"] >= steps)
    return finding["episode"], is_well(after) and not after["findings"]


def mistakes(seeds):
    def rows():
        for env, planted in MISTAKES.items():
            for index, (code, recipe, mistake) in enumerate(planted):
                episodes, cures = zip(*(plant(env, index, seed) for seed in seeds), strict=True)
                yield env, f"`{recipe} {mistake}`", code, ", ".join(map(str, episodes)), sum(cures)

    table(["Task", "Mistake", "Finding", "Named at episode", "Cured"], rows())


def spared(name, overrides, seeds, until, **limits):
    runs = [watched(f"{name}-{seed}", [*overrides, f"seed={seed}"], until, **limits) for seed in seeds]
    findings = [f"{each['code']} at {each['episode']}" for run in runs for each in run["findings"]]
    cells = [", ".join(f"{run[key]:.4g}" for run in runs) for key in ("episodes", "recent_mean")]
    return name, *cells, ", ".join(findings) or "none"


def tuned(seeds):
    """Run each tuned recipe until it has clearly learned, after which only a collapse could be found."""

    def rows():
        for file in sorted((Path(conf.__file__).parent / "tuned").glob("*.yaml")):
            algo, env = file.stem.split("-")
            overrides = [f"algo={algo}", f"env={env}"]
            yield spared(file.stem, overrides, seeds, lambda s, env=env: s["recent_mean"] >= LEARNT[env])

    table(["Recipe", "Episodes", "Score", "Findings"], rows())


def published(seeds):
    rows = (
        spared(name, [f"experiment={name}"], seeds, lambda s: s["recent_mean"] >= 30, cpu_seconds=seconds)
        for name, seconds in PUBLISHED.items()
    )
    table(["Recipe", "Episodes", "Score", "Findings"], rows)


def cost(seeds):
    """Measure the diagnosis, including its random-policy baseline, as a fraction of the run's time."""
    spent = []

    def timed(method):
        def call(*arguments):
            began = time.perf_counter()
            result = method(*arguments)
            spent.append(time.perf_counter() - began)
            return result

        return call

    def row(*overrides):
        spent.clear()
        with tempfile.TemporaryDirectory() as folder:
            run = fit(configure(*overrides, f"seed={seeds[0]}"), run_dir=folder)
        seconds = run.summary["wall_seconds"]
        return " ".join(overrides), f"{seconds:.0f}", f"{sum(spent) / seconds:.1%}"

    cases = ["algo=ddpg", "algo=ppo", "algo=ppo env=crawler max_env_steps=300000", "algo=sac env=pendulum"]
    methods = {
        name: timed(getattr(Diagnostics, name))
        for name in ("__init__", "record", "measure", "report", "get_state")
    }
    with mock.patch.multiple(Diagnostics, **methods):
        table(["Run", "Seconds", "Diagnosis"], (row(*case.split()) for case in cases))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (mistakes, tuned, published, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seeds", type=int, nargs="+", default=[31, 32, 33])
    arguments = parser.parse_args()
    parts[arguments.part](arguments.seeds)
