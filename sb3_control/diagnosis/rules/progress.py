"""These rules find faults that the scores alone show."""

from ..reading import RunFigures
from ..remedies import further_sight, steadier, suggestion, unusual

SHORTFALL = 0.35
"""A stuck run has more than this share of the way from a random policy to the threshold before it."""


def collapse(run: RunFigures) -> str | None:
    best, random = run["score/best"], run["score/random"]
    floor = random if "score/random" in run.reading else best - run["score/range"]
    # One lucky life among those of an untrained policy is no level that it could fall from.
    has_risen = best - floor > max(0.05 * abs(best), (run["score/highest"] - floor) / 4)
    if run.config.selfplay.enabled or not has_risen:
        return None
    if not (run.is_good(best, way=0.5) and run.score - floor < (best - floor) / 3):
        return None
    return (
        f"The score has fallen from {best:.4g} to {run.score:.4g}. The best policy is kept, and init_from "
        f"starts from it. {suggestion(*steadier(run.config))}"
    )


def no_better_than_random(run: RunFigures) -> str | None:
    config, bar = run.config, run["score/random"] + run["score/random_spread"] / 3
    # An Elo that has risen rules this out earlier.
    is_idle = run.config.selfplay.enabled or max(run.score, run.steady_score) <= bar
    if run["env_steps"] < max(50_000, 5000 * run.agents) or not is_idle:
        return None
    bare = ["env.wrappers=[]"] if config.env.wrappers else []
    raw = [] if config.normalize.obs else ["normalize.obs=true"]
    return (
        f"Nothing has been learnt in {run['env_steps']:,.0f} env steps. {run.standing} "
        f"{suggestion(*unusual(config) or bare or raw or steadier(config))}"
    )


def stuck(run: RunFigures) -> str | None:
    """Only a threshold, the run's own or the task's, tells a run that is stuck from one that is done."""
    goal, random, earlier = run["score/goal"], run["score/random"], run["score/halfway"]
    gap = goal - run.score
    is_flat = run.score - earlier < gap / 5
    horizon = run.config.optim.gamma_schedule
    patience = 0 if horizon.kind == "constant" else 1.25 * horizon.steps
    has_had_time = run["env_steps"] >= max(200_000, 10_000 * run.agents, patience)
    if (
        not (has_had_time and is_flat and gap > SHORTFALL * (goal - random) > 0)
        or run.config.selfplay.enabled
    ):
        return None
    return (
        f"The score has gone from {earlier:.4g} to {run.score:.4g} in the later half of the run, "
        f"and the task is solved at {goal:g}. {suggestion(*further_sight(run.config))}"
    )


def only_saves_costs(run: RunFigures) -> str | None:
    """Where actions cost and the prize has never been found, doing nothing is the best that is known."""
    has_no_prize = run["score/highest"] <= 0 and not run["score/goal"] <= 0
    is_still = run["actions/size"] < 0.05 and run["updates"] > 0 and run["value/rewarded"] == 0
    if not (has_no_prize and is_still and run["env_steps"] >= 15_000):
        return None
    return (
        f"No step has been rewarded, and the policy has learnt to do nothing: its actions average "
        f"{run['actions/size']:.2g} in size. {suggestion('noise.color=2', 'noise.color_steps=100000')}"
    )
