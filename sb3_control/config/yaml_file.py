"""Read untrusted YAML within limits. Each value means what it would on the command line."""

import re
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any

import yaml

from ..utils.files import Damaged, read_bytes
from .fields import Role, Tree, fields, is_under
from .schema import Config, option_keys

MAX_BYTES, MAX_VALUES, MAX_DEPTH = 2**20, 50_000, 32
"""Limits of a file. A value counts again each time that an alias repeats it."""
_HINTS = {b"\t": "Indent with spaces, not tabs.", b"\xc2\xa0": "Retype its no-break spaces as plain ones."}
"""Hints for invisible characters that break parsing."""
TAG = "tag:yaml.org,2002:"
# YAML 1.1 would read 010 as 8, 12:30 as 750 and 2024-02-03 as a date, and 1e-3 as text.
_INTEGER = re.compile(r"[-+]?(0|[1-9](_?\d){0,60}|0x[\da-fA-F]{1,16})$")
_FLOAT = re.compile(
    r"[-+]?((\d+(_\d+)*\.\d*|\.\d+)([eE][-+]?\d+)?|\d+(_\d+)*[eE][-+]?\d+|\.(inf|Inf|INF))$|\.(nan|NaN|NAN)$"
    r"|(?i:[-+]?inf|nan)$"
)
# YAML 1.1 would also read NO, on and the like as booleans, which are text on the command line.
_BOOLEAN = re.compile(r"(?i)(true|false)$")
_AMBIGUOUS = re.compile(r"(?i)(yes|no|on|off)$")
_UNTYPED = (*option_keys(Role.ARGUMENTS), "algo")
_TYPED = {key for key, _ in fields(Config)}


class _Loader(yaml.CSafeLoader):
    """Safe loader that reads scalars as Hydra's command line does, and refuses duplicate keys."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, form) for tag, form in forms if tag.endswith(("null", "merge"))]
        for first, forms in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    yaml_constructors = {  # noqa: RUF012
        tag: make
        for tag, make in yaml.SafeLoader.yaml_constructors.items()
        if tag is None or tag.removeprefix(TAG) in ("null", "bool", "str", "seq", "map")
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if key.tag == f"{TAG}str" and key.value in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is given twice", key.start_mark)
            seen.add(key.value if isinstance(key, yaml.ScalarNode) else None)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Dumper that quotes the strings that ``_Loader`` or YAML 1.1 would read as another type."""


_Loader.add_constructor(f"{TAG}int", lambda _, node: int(node.value[:200], 0))
_Loader.add_constructor(f"{TAG}float", lambda _, node: float(re.sub(r"\.(?=[iInN])", "", node.value)))
for _kind in (_Loader, _Dumper):
    _kind.add_implicit_resolver(f"{TAG}int", _INTEGER, list("+-0123456789"))
    _kind.add_implicit_resolver(f"{TAG}float", _FLOAT, list("+-0123456789.iInN"))
    _kind.add_implicit_resolver(f"{TAG}bool", _BOOLEAN, list("tTfF"))


def to_yaml(values: Tree) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def read_yaml(path: Path, section: str = "", retag: Callable[[yaml.Node, str], None] | None = None) -> object:
    """Read a YAML file, or raise ``Damaged``.

    :param section: where in a config the file's content goes, such as ``env``
    :param retag: called with each node and its dotted key; may change the node's type
    """
    data = read_bytes(path, MAX_BYTES)
    try:
        _check_limits(data)
        loader = _Loader(data)
        if (root := loader.get_single_node()) is None:
            return None
        for node, key in _iter_nodes(root, section):
            (retag or _keep_text)(node, key)
            _refuse_ambiguous(node, key)
        return loader.construct_document(root)
    except yaml.reader.ReaderError:
        raise Damaged(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, (error.context, error.problem)))
        hints = "".join(f" {hint}" for chars, hint in _HINTS.items() if chars in data)
        raise Damaged(f"Cannot read {path}{line}: {problem:.200}.{hints}") from None
    except (ValueError, LookupError, TypeError) as error:
        raise Damaged(f"Cannot read {path}: {error!s:.200}.") from None


def _check_limits(data: bytes) -> None:
    """Check size and depth on the parser's events, before any node is built."""
    count = 0
    opened: list[tuple[str | None, int]] = []
    depths = [0]  # The greatest depth so far within each open collection.
    anchors: dict[str | None, tuple[int, int]] = {}
    for event in yaml.parse(data, _Loader):
        size, depth = 0, 0
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            depths.append(0)
            size = 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, start), depth = opened.pop(), depths.pop() + 1
            anchors[anchor] = (count - start, depth)
        elif isinstance(event, yaml.ScalarEvent):
            size = 1 + len(event.value) // 100
            anchors[event.anchor] = (size, 0)
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise ValueError("it refers to itself")
            size, depth = anchors.get(event.anchor, (1, 0))
        count, depths[-1] = count + size, max(depths[-1], depth)
        if count > MAX_VALUES:
            raise ValueError(f"it has more than the limit of {MAX_VALUES:,} values, aliases included")
        if len(opened) + depth > MAX_DEPTH:
            raise ValueError(f"it nests deeper than the limit of {MAX_DEPTH} levels")


def _iter_nodes(node: yaml.Node, key: str) -> Iterator[tuple[yaml.Node, str]]:
    """Yield each node with its dotted key. The items of a list share the list's key."""
    yield node, key
    if isinstance(node, yaml.MappingNode):
        for name, child in node.value:
            yield from _iter_nodes(child, f"{key}.{name.value}".removeprefix("."))
    elif isinstance(node, yaml.SequenceNode):
        for child in node.value:
            yield from _iter_nodes(child, key)


def _keep_text(node: yaml.Node, key: str) -> None:
    """Tag the value of a text option as a string, even if it looks like a number."""
    is_text = key in (*option_keys(Role.TEXT), "wandb.tags", "env.arguments")
    if is_text and isinstance(node, yaml.ScalarNode) and node.tag != f"{TAG}null":
        node.tag = f"{TAG}str"


def _refuse_ambiguous(node: yaml.Node, key: str) -> None:
    """Refuse a bare yes, no, on or off where no type is declared: the string ``no`` would count as true."""
    is_unquoted = isinstance(node, yaml.ScalarNode) and not node.style
    if is_unquoted and _AMBIGUOUS.match(node.value) and is_under(key, _UNTYPED) and key not in _TYPED:
        problem = f"{key}: {node.value} is ambiguous. Write true or false, or quote it as text"
        raise yaml.MarkedYAMLError(None, None, problem, node.start_mark)
