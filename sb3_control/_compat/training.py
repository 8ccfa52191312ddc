"""As ``retired``, for the names that need torch."""

import types

from stable_baselines3 import SAC, TD3
from stable_baselines3.common.policies import BasePolicy

from ..agents.classes import policy_with_options
from ..agents.updates import SACUpdates, TD3Updates
from ..callbacks import checkpoints
from ..config.schema import Net
from ..errors import Interrupted


class Finished(Exception):
    """Leaves ``learn`` between two rollouts."""


class Checkpointer(checkpoints.Checkpointer):
    """Its callers expect ``learn`` to end by an exception."""

    def _close(self) -> None:
        if self.stop.signum is None or self.scores.finished:
            raise Finished
        raise Interrupted(self.stop.signum)


def policy_class(base: type[BasePolicy], net: Net) -> type[BasePolicy]:
    bases, options = (policy_with_options(base),), net.model_dump()
    return types.new_class(base.__name__, bases, exec_body=lambda body: body.update(options=options))


def updates_for(algorithm: type[TD3 | SAC]) -> type | None:
    return {TD3.train: TD3Updates, SAC.train: SACUpdates}.get(algorithm.train)
