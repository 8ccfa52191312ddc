"""Faults that the scores alone show."""

from ..reading import Case
from ..remedies import steadier, suggestion, unusual


def collapse(case: Case) -> str | None:
    best, random = case["score/best"], case["score/random"]
    floor = random if "score/random" in case.reading else best - case["score/range"]
    if not (case.is_good(best, way=0.5) and case.score - floor < (best - floor) / 3):
        return None
    return (
        f"The score has fallen from {best:.4g} to {case.score:.4g}. The best policy is kept, and init_from "
        f"starts from it. {suggestion(*steadier(case.config))}"
    )


def no_better_than_random(case: Case) -> str | None:
    config, bar = case.config, case["score/random"] + case["score/random_spread"] / 3
    if case["env_steps"] < max(50_000, 5000 * case.agents) or not case.score <= bar:
        return None
    bare = ["env.wrappers=[]"] if config.env.wrappers else []
    raw = [] if config.normalize.obs else ["normalize.obs=true"]
    return (
        f"Nothing has been learnt in {case['env_steps']:,.0f} env steps. {case.standing} "
        f"{suggestion(*unusual(config) or bare or raw or steadier(config))}"
    )
