"""The critic may learn from longer returns than the actor's advantages have."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import RolloutBuffer


def lengthen_returns(buffer: RolloutBuffer, most_lambda: float, variables: Mapping[str, Any]) -> None:
    """Move the lambda of a full buffer's returns towards ``most_lambda``, by the share of rewarded steps.

    With short returns, a critic lags behind dense rewards, and its error leads the actor astray.
    Long returns of rare rewards are mostly noise. ``variables`` are the local ones of SB3's rollout.
    """
    if most_lambda <= buffer.gae_lambda:
        return
    advantages, actor_lambda = buffer.advantages.copy(), buffer.gae_lambda
    share = np.count_nonzero(buffer.rewards) / max(buffer.rewards.size, 1)
    buffer.gae_lambda += share * (most_lambda - actor_lambda)
    buffer.compute_returns_and_advantage(variables.get("values"), variables["dones"])  # type: ignore[arg-type]
    buffer.advantages = advantages
    buffer.gae_lambda = actor_lambda
