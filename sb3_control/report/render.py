"""This module fills in the templates. HTML is escaped by Jinja, and Markdown by its macros."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from typing import Literal

import jinja2

from . import tables
from .chart import chart_data

Format = Literal["html", "markdown"]


def render(template: str, format: Format, **values: object) -> str:
    return _environment(format).get_template(f"{template}.jinja").render(format=f"{format}.jinja", **values)


@cache
def _environment(format: Format) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(str(__package__)),
        autoescape=format == "html",
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {
        "base64": _base64,
        "brief": tables.brief,
        "escaped": tables.escaped,
        "printable": tables.printable,
        "sha256": lambda text: _base64(hashlib.sha256(text.encode()).digest()),
    }
    shared: dict[str, object] = {
        "HEADER": tables.HEADER,
        "RUN_HEADER": tables.RUN_HEADER,
        "as_markdown": tables.as_markdown,
        "asset": _asset,
        "chart_data": chart_data,
        "arranged": tables.arranged,
        "page_scripts": _page_scripts,
    }
    environment.globals.update(shared)
    return environment


def _asset(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text("utf-8")


def _page_scripts() -> list[str]:
    from plotly.offline import get_plotlyjs

    return [get_plotlyjs(), _asset("page.js")]


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
