"""These rules find faults that the scores alone show."""

from ..reading import RunFigures
from ..remedies import steadier, suggestion, unusual


def collapse(run: RunFigures) -> str | None:
    best, random = run["score/best"], run["score/random"]
    floor = random if "score/random" in run.reading else best - run["score/range"]
    if run.config.selfplay.enabled:
        return None
    if not (run.is_good(best, way=0.5) and run.score - floor < (best - floor) / 3):
        return None
    return (
        f"The score has fallen from {best:.4g} to {run.score:.4g}. The best policy is kept, and init_from "
        f"starts from it. {suggestion(*steadier(run.config))}"
    )


def no_better_than_random(run: RunFigures) -> str | None:
    config, bar = run.config, run["score/random"] + run["score/random_spread"] / 3
    is_idle = run.config.selfplay.enabled or run.score <= bar  # An Elo that has risen rules this out earlier.
    if run["env_steps"] < max(50_000, 5000 * run.agents) or not is_idle:
        return None
    bare = ["env.wrappers=[]"] if config.env.wrappers else []
    raw = [] if config.normalize.obs else ["normalize.obs=true"]
    return (
        f"Nothing has been learnt in {run['env_steps']:,.0f} env steps. {run.standing} "
        f"{suggestion(*unusual(config) or bare or raw or steadier(config))}"
    )
