"""Keeping input text from acting on the terminal or the spreadsheet that shows it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def without_formulas(table: "pl.LazyFrame") -> "pl.LazyFrame":
    """A leading apostrophe makes a spreadsheet take the cell as text."""
    import polars as pl

    return table.with_columns(pl.col(pl.String).str.replace(r"^(\s*[=+\-@]|[\t\r])", "'$1"))
