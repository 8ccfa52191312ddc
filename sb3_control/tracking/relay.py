"""Writer that forwards the dumps of SB3's logger to a function."""

from collections.abc import Callable

from stable_baselines3.common import logger

from ..config.fields import Tree

_MEDIA = (logger.Video, logger.Figure, logger.Image, logger.HParam)


class Relay(logger.KVWriter):
    """Writer that forwards each dump with its ``env_steps``, without media or excluded keys.

    :param name: the output format's name, as used in ``logger.record(..., exclude=name)``
    :param send: the function that receives the metrics
    """

    def __init__(self, name: str, send: Callable[[Tree], None]) -> None:
        self.name = name
        self.send = send

    def write(self, key_values: Tree, key_excluded: dict[str, tuple[str, ...]], step: int = 0) -> None:
        wanted = logger.filter_excluded_keys(key_values, key_excluded, self.name)
        metrics = {key: value for key, value in wanted.items() if not isinstance(value, _MEDIA)}
        self.send({"env_steps": step} | metrics)

    def close(self) -> None:
        pass
