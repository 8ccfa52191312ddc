"""This module lists a run's networks from their description in ``meta.json``, without torch or trust."""

import re
from collections.abc import Iterator

_MODULE = re.compile(r"( *)\((\w+)\): (\w+)\((.*)")
_SIZES = re.compile(r"in_features=(\d{1,9}), out_features=(\d{1,9})")
_ROLES = {"policy_net": "actor", "action_net": "actor", "value_net": "critic", "log_std": "actor's spread"}


def layers(description: str) -> list[list[str]]:
    """Return a row for each linear layer, but for those of target networks."""
    networks: dict[str, list[list[str]]] = {}
    for network, kind, arguments in _leaves(description):
        rows = networks.setdefault(network, [])
        if sizes := _SIZES.match(arguments):
            inputs, outputs = map(int, sizes.groups())
            rows.append([network, str(len(rows) + 1), *sizes.groups(), "", f"{(inputs + 1) * outputs:,}"])
        elif rows:
            rows[-1][4] = ", ".join(filter(None, (rows[-1][4], kind)))
    return [row for rows in networks.values() for row in rows]


def _leaves(description: str) -> Iterator[tuple[str, str, str]]:
    """Yield the network, class and arguments of each module that holds no others."""
    path: list[str] = []
    for indent, name, kind, arguments in _MODULE.findall(description):
        path[max(len(indent) // 2 - 1, 0) :] = [name]
        if arguments and not path[0].endswith("_target") and not path[0].startswith(("pi_", "vf_")):
            yield _network(path), kind, arguments


def _network(path: list[str]) -> str:
    if any(name.endswith("features_extractor") for name in path):
        return f"{path[0]}'s extractor" if path[0] in ("actor", "critic") else "extractor"
    if critic := next((name for name in path if re.fullmatch(r"qf\d{1,3}", name)), None):
        return "critic" if critic == "qf0" else f"critic {int(critic[2:]) + 1}"
    return next((_ROLES[name] for name in path if name in _ROLES), path[0])
