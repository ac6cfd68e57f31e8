"""How lists spell addresses, and how a line that is wrong is reported."""

import polars as pl

from flowwarden.errors import FlowwardenError

# These are loose, so that a mistyped address is an error and does not pass for a remark. A clock time is none.
IPV4 = r"[0-9]+(?:\.[0-9*]+){3}"
IPV6 = r"(?:[0-9a-fA-F:]*::[0-9a-fA-F:.]*|(?:[0-9a-fA-F]{1,4}:){6}[0-9a-fA-F:.]+)"
ADDRESS = rf"(?:{IPV4}|{IPV6})"
BEGINS_WITH_ADDRESS = rf"""^[\s"'=]*\[?{ADDRESS}"""
_SHOWN_LETTERS = 60


def refuse(rows: pl.DataFrame, is_wrong: pl.Expr, cause: str) -> None:
    """`rows` have the `line` number and its `text`."""
    for line, text in rows.filter(is_wrong).select("line", "text").head(1).iter_rows():
        raise FlowwardenError(f"line {line}: {text[:_SHOWN_LETTERS]!r} {cause}")
