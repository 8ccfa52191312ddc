"""The algorithms of sb3-contrib with our options. Importing this needs the extra ``contrib``."""

import sb3_contrib
from sb3_contrib.tqc.policies import TQCPolicy as PlainTQCPolicy

from .networks import NetOptions
from .optim import SeparateRates


class TQC(SeparateRates, sb3_contrib.TQC):
    """TQC with two learning rates."""


class TQCPolicy(NetOptions, PlainTQCPolicy):
    pass


OURS: dict[type, type] = {sb3_contrib.TQC: TQC, PlainTQCPolicy: TQCPolicy}
