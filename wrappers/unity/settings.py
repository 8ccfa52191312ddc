"""These are the settings of a player, and the checks that both protocols make on them."""

import difflib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ..errors import SceneError
from ..parameters import Parameters
from ..statistics import Statistics


@dataclass(frozen=True)
class PlayerSettings:
    """A session asks these of its player."""

    reset_parameters: Parameters
    time_scale: float | None
    num_areas: int = 1
    group_reward: bool = True
    side_channels: Sequence[Callable[[], object]] = ()
    """Each makes a ``SideChannel`` of ``mlagents-envs``."""
    statistics: Statistics = field(default_factory=Statistics, compare=False)
    """This takes those that the player sends."""
    engine: Mapping[str, int] = field(default_factory=dict)
    """These are further arguments of the engine's side channel, such as ``width``."""


def check_parameters(given: Collection[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"It has: {', '.join(sorted(known)) or 'none'}."
            raise SceneError(f"The player has no reset parameter {name}. {hint}")
