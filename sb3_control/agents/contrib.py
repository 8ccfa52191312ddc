"""The algorithms of sb3-contrib with our options. Importing this needs the extra ``contrib``."""

import sb3_contrib
from sb3_contrib.tqc.policies import TQCPolicy as PlainTQCPolicy

from .off_policy import OffPolicyMixin
from .on_policy import OnPolicyMixin
from .policies import NetOptions


class TQC(OffPolicyMixin, sb3_contrib.TQC):
    """TQC with separate actor and critic learning rates."""


class TRPO(OnPolicyMixin, sb3_contrib.TRPO):
    """TRPO with our rollouts. Only its critic has a learning rate."""


class TQCPolicy(NetOptions, PlainTQCPolicy):
    """TQC policy that takes the ``net`` options."""


OURS: dict[type, type] = {sb3_contrib.TQC: TQC, sb3_contrib.TRPO: TRPO, PlainTQCPolicy: TQCPolicy}
"""Our subclass for each class of sb3-contrib."""
