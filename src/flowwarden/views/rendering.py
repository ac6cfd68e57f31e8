"""Templates to HTML. Every value is escaped, so input text stays text."""

from functools import cache
from importlib.resources import files
from typing import Any

import jinja2

from flowwarden.model import wording
from flowwarden.model.coverage import ALWAYS, limits_of
from flowwarden.model.finding import Severity
from flowwarden.model.flow import protocol_name
from flowwarden.model.kinds import KINDS
from flowwarden.views.charts import when
from flowwarden.views.listing import Query


def static_text(name: str) -> str:
    return (files(__package__) / "static" / name).read_text("utf-8")


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "when": when,
        "wall": lambda time_s: when(round(time_s * 1e6)),
        "number": _number,
        "words": lambda name: name.replace("_", " "),
        "severity": lambda level: list(Severity)[level],
        "twice": lambda value: (value, value),
        "protocol": protocol_name,
        **{function.__name__: function for function in (wording.size, wording.duration, wording.counted)},
    }
    environment.globals |= {
        "Query": Query,
        "KINDS": KINDS,
        "ALWAYS": ALWAYS,
        "limits_of": limits_of,
        "endpoint": wording.endpoint,
    }
    return environment


def render(template: str, **facts: Any) -> str:
    """The templates need `link`, which gives the address of a finding's or a host's page, if it has one."""
    return _environment().get_template(template).render(**facts)
