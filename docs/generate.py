"""Writes the two reference pages from the code. `make docs` runs it, and a test checks that they are current."""

import dataclasses
import enum
import inspect
import json
import re
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer

from flowwarden.cli.main import app
from flowwarden.config import Config
from flowwarden.detection.windows import Limits

FOLDER = Path(__file__).parent
COMMANDS = """# Commands

Generated from the code by `make docs`.

Results go to standard output, and progress and counts to standard error. Output files appear whole or not at all.
The exit status is 0 when done, 1 when `--fail-on` is reached, 2 for bad usage or input, and 3 when the run finished
but some input was unreadable or some alerts were left unsent.

The Python functions `flowwarden.detect`, `watch`, `inspect`, `read_flows`, `learn_baseline`, `train`, `score`,
`evaluate`, `reproduce` and `load_model` mirror the commands. They raise `FlowwardenError` where a command exits with 2,
and warn where it exits with 3.
"""
CONFIGURATION = """# Configuration

Generated from the code by `make docs`.

Every command takes `--config FILE`, and none needs one. The file is TOML, and an unknown key is an error. Options on the
command line override it.

```toml
local = ["10.0.0.0/16"]

[detectors.port_scan]
ports = { minute = 20, day = 50 }

[[suppress]]
kind = "port_scan"
source = "10.0.9.4"
reason = "our vulnerability scanner"

[response]
allow = ["198.51.100.0/24"]
```

A limit such as `{ minute = 10, day = 20 }` is reached if any of its spans (`minute`, `hour`, `day`) is. A span that is left
out is not tested. Each detector also has `enabled`.
"""


def table(header, rows):
    lines = [header, ["---"] * len(header), *([cell.replace("|", r"\|") for cell in row] for row in rows)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def choices_of(kind):
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    is_enum = isinstance(kind, enum.EnumMeta)
    return list(kind) if is_enum else [choice for inner in get_args(kind) for choice in choices_of(inner)]


def commands(group, prefix):
    for command in group.registered_commands:
        rows, arguments = [], []
        for name, parameter in inspect.signature(command.callback).parameters.items():
            kind, info = get_args(parameter.annotation)
            value = info.metavar or "|".join(choices_of(kind))
            if is_option := isinstance(info, typer.models.OptionInfo):
                # Inside Annotated, Typer keeps an option's first name as its default.
                names = [text for text in (info.default, *info.param_decls) if isinstance(text, str)]
                value = f"{', '.join(names) or '--' + name.replace('_', '-')} {value}".strip()
            else:
                arguments.append(value)
            is_required = parameter.default is parameter.empty
            default = (
                " Required." * is_option if is_required else f" Default: {parameter.default}." * bool(parameter.default)
            )
            rows.append([f"`{value}`", info.help + default])
        title = " ".join([prefix, command.name or command.callback.__name__, *arguments])
        yield f"\n## {title}\n\n{command.callback.__doc__}\n\n{table(['Argument', 'Meaning'], rows)}"
    for inner in group.registered_groups:
        yield from commands(inner.typer_instance, f"{prefix} {inner.name}")


def comments_of(kind):
    found = {}
    for base in filter(dataclasses.is_dataclass, reversed(kind.__mro__)):
        source = inspect.getsource(base) if base.__name__ not in ("Detectors", "Outputs") else ""
        for comment, name in re.findall(r"((?:    # .*\n)+)    (\w+):", source):
            found[name] = " ".join(line.strip("# ") for line in comment.splitlines())
    return found


def as_toml(value):
    if isinstance(value, Limits):
        return "{ " + ", ".join(f"{span} = {limit}" for span, limit in value.by_span().items()) + " }"
    return json.dumps(value)


def sections(kind, path=(), is_list=False):
    rows, inner, comments = [], [], comments_of(kind)
    for field in dataclasses.fields(kind):
        item = next(iter(get_args(field.type)), None)
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if dataclasses.is_dataclass(item) or (dataclasses.is_dataclass(default) and not isinstance(default, Limits)):
            inner += sections(item or field.type, (*path, field.name), is_list=item is not None)
        elif field.name != "enabled" and (path or field.compare):
            shown = "required" if default is dataclasses.MISSING else "" if default is None else f"`{as_toml(default)}`"
            rows.append([f"`{field.name}`", shown, comments.get(field.name, "")])
    title = "Top level" if not path else f"`[[{'.'.join(path)}]]`" if is_list else f"`[{'.'.join(path)}]`"
    return [f"\n## {title}\n\n{table(['Key', 'Default', 'Meaning'], rows)}"] * bool(rows) + inner


def pages():
    return {
        "commands.md": COMMANDS + "".join(commands(app, "flowwarden")),
        "configuration.md": CONFIGURATION + "".join(sections(Config)),
    }


if __name__ == "__main__":
    for name, text in pages().items():
        (FOLDER / name).write_text(text)
