"""This module holds the algorithms of sb3-contrib with our options.

Importing this needs the extra ``contrib``.
"""

import sb3_contrib
from sb3_contrib.tqc.policies import TQCPolicy as PlainTQCPolicy

from .off_policy import DirectActions, OptionalUpdates
from .on_policy import LifeRollouts
from .optim import SeparateRates
from .policies import NetOptions


class TQC(SeparateRates, DirectActions, sb3_contrib.TQC):
    """This is TQC with two learning rates."""


class TRPO(SeparateRates, OptionalUpdates, LifeRollouts, sb3_contrib.TRPO):
    """This is TRPO, whose update a callback may skip. Only its critic has a learning rate."""


class TQCPolicy(NetOptions, PlainTQCPolicy):
    pass


OURS: dict[type, type] = {sb3_contrib.TQC: TQC, sb3_contrib.TRPO: TRPO, PlainTQCPolicy: TQCPolicy}
