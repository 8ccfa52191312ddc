"""An exporter is given a job, and is itself an entry of the table in ``policy.export``."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ...agents.affine import ClippedAffine
from ...agents.onnx import Actor, Predict
from ...config.commands import Export
from ...wrappers import AgentSpec
from ..policy import Policy
from .baking import Baked


class Job(NamedTuple):
    source: Path
    policy: Policy
    baked: Baked | None
    options: Export

    @property
    def spec(self) -> AgentSpec | None:
        """The file takes and gives values of these spaces."""
        return self.baked.task if self.baked else self.policy.spec

    def actor(self) -> Actor | None:
        """Return the torch module that the file must equal. An ONNX file as the source has none."""
        actor, baked = self.policy.actor, self.baked
        if not (actor and baked and isinstance(actor.network, Predict)):
            return actor
        inputs = ClippedAffine(baked.observations, baked.task.frames)
        outputs = ClippedAffine(baked.actions) if baked.actions else None
        return Actor(Predict(actor.network.policy, inputs, outputs), baked.task)


class Exporter(NamedTuple):
    write: Callable[[Job, Path], Policy]
    """This writes the file, and reads it back."""
    usage: Callable[[Job, Path], Iterator[str]]
    """This says what the file's caller has to do."""
