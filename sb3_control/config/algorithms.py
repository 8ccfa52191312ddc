"""This table says what each of our algorithms takes."""

from collections.abc import Collection
from typing import NamedTuple


class AlgoInfo(NamedTuple):
    name: str
    """This is the name of its file in ``conf/algo``."""
    marker: str
    """A config with this key, and no key of an earlier entry, was made from that file."""
    off_policy: bool
    needs_noise: bool = False
    """Its policy is deterministic, so it explores only through ``noise``."""


ALGORITHMS = (
    AlgoInfo("d4pg", "policy_kwargs.n_atoms", off_policy=True, needs_noise=True),
    AlgoInfo("tqc", "top_quantiles_to_drop_per_net", off_policy=True),
    AlgoInfo("td3", "policy_delay", off_policy=True, needs_noise=True),
    AlgoInfo("sac", "target_entropy", off_policy=True),
    AlgoInfo("ddpg", "buffer_size", off_policy=True, needs_noise=True),
    AlgoInfo("ppo", "n_epochs", off_policy=False),
    AlgoInfo("trpo", "cg_max_steps", off_policy=False),
    AlgoInfo("a2c", "use_rms_prop", off_policy=False),
)
_UNKNOWN = AlgoInfo("", "", off_policy=False)


def algo_info(target: str, keys: Collection[str]) -> AlgoInfo:
    """Find an algorithm by the name of its class. A user's class is known by the keys of its arguments."""
    name = target.rpartition(".")[2].lower()
    by_name = [info for info in ALGORITHMS if info.name == name]
    by_marker = [info for info in ALGORITHMS if info.marker in keys]
    return [*by_name, *by_marker, _UNKNOWN][0]
