"""This package says what can be wrong with a run. A rule returns its finding's message, or None.

The limits lie between what the mistakes of ``benchmarks/mistakes.py`` show, and what slow recipes do.
"""

from collections.abc import Callable, Collection, Iterator

from ...scoring import reaches
from ..reading import RunFigures
from . import exploration, inputs, networks, progress

Rule = Callable[[RunFigures], str | None]
_CAUSES_FIRST: tuple[dict[str, Rule], ...] = (
    {
        "no_updates": inputs.no_updates,
        "no_reward": inputs.no_reward,
        "badly_scaled_observations": inputs.badly_scaled_observations,
        "badly_scaled_rewards": inputs.badly_scaled_rewards,
    },
    {"exploration_swamps_reward": exploration.entropy_swamps_reward},
    {
        "updates_too_large": networks.updates_too_large,
        "exploding_values": networks.exploding_values,
        "flat_critic": networks.flat_critic,
        "dead_units": networks.dead_units,
        "saturated_actions": networks.saturated_actions,
    },
    {
        "exploration_swamps_reward": exploration.noise_swamps_actions,
        "no_exploration": exploration.no_exploration,
    },
)
_OF_PROGRESS: dict[str, Rule] = {"only_saves_costs": progress.only_saves_costs, "stuck": progress.stuck}
AT_ONCE = ("updates_too_large", "only_saves_costs")
"""One such reading is enough: the harm is done, and a short run may have no second."""


def faults(run: RunFigures, known: Collection[str] = ()) -> Iterator[tuple[str, str]]:
    """Yield codes and messages. A cause hides its symptoms, also one that is ``known`` from earlier."""
    if collapse := progress.collapse(run):
        yield "collapse", collapse
    late = [(code, message) for code, rule in _OF_PROGRESS.items() if (message := rule(run))]
    if run.is_good(run.score):  # The networks' figures do not matter then.
        yield from [] if known or collapse else late[:1]
        return
    for rules in _CAUSES_FIRST:
        found = [(code, message) for code, rule in rules.items() if (message := rule(run))]
        yield from found
        if found or rules.keys() & known:
            return
    if message := progress.no_better_than_random(run):
        late.append(("no_better_than_random", message))
    yield from [] if known or collapse else late[:1]


def outgrown(run: RunFigures, code: str) -> bool:
    """Return whether the run has since disproved a finding."""
    if reaches(run.steady_score, run.config.env.solve_score):
        return True
    is_at_its_best = run["score/best_steps"] == run["env_steps"] or run.config.selfplay.enabled
    of_the_scores = ("collapse", "no_better_than_random", "no_reward", *_OF_PROGRESS)
    return (
        code in of_the_scores and is_at_its_best and run.is_good(run.steady_score) and not progress.stuck(run)
    )
