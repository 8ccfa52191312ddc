"""Sum each Unity agent's rewards as ML-Agents does, with its own apart from its group's."""

from typing import NamedTuple

import numpy as np

from ..wrappers import GROUP_RETURN, Step


class Total(NamedTuple):
    own: float
    group: float | None
    steps: int


class Totals:
    """The totals of the episodes under way.

    :param with_group: whether a step's reward includes the group's
    """

    def __init__(self, with_group: bool) -> None:
        self._with_group = with_group
        self._sums = np.zeros((2, 1))

    def record(self, step: Step) -> list[Total]:
        """Return those of the valid episodes that this step ends."""
        self._sums = self._sums + np.stack([step.score, ~step.each(step.idle)])
        totals = []
        for agent in np.flatnonzero(step.done).tolist():
            total, steps = self._sums[:, agent].tolist()
            group = step.infos[agent].get(GROUP_RETURN) if step.infos else None
            if np.isfinite(total):
                totals.append(Total(total - self._with_group * (group or 0), group, int(steps)))
            self._sums[:, agent] = 0
        return totals
