"""Finding the text that names addresses: past comments and titles, and in the right column of a table."""

import io
import re
from collections import Counter

import polars as pl

from flowwarden.context.address_lists.spelling import ADDRESS, BEGINS_WITH_ADDRESS, IPV4, refuse
from flowwarden.errors import FlowwardenError

OTHER_ADDRESSES = "in a remark or another column"
_DELIMITERS = "\t,;|"
# Headings, in small letters alone. Among several columns of addresses, a host's comes before its network's.
_HOST = r"ip|ip(v|addr|address)(es)?|ips|address(es)?|addr|host|ioc|iocvalue|indicator|value"
_NETWORK = r"cidr|network|net|netblock|prefix|subnet|(ip)?range"
_START, _END = (
    rf"(ip|range)?({words})(ip|addr|address)?" for words in ("start|first|from|begin|low", "end|last|to|stop|high")
)
_MASK = r"(net|subnet)?mask|wildcard|cidr|prefix(len|length)?|bits"
_REMARK = r"(comment|note|remark)s?|description|reason|reference|reporter"
_KNOWN = f"{_HOST}|{_NETWORK}|{_START}|{_END}|(src|dst|source|destination)ip"
# A semicolon after a space begins a comment, as in Spamhaus's lists; otherwise it parts columns.
_COMMENT = r"(?:#|(?:^|\s)(?:;|//)|^!).*"
_ODD_SPELLINGS = {"[:]": ":", "[::]": "::", "\u00a0": " ", "\u200b": "", "\ufeff": "", "\u2013": "-", "\u2014": "-"}
_MOST_LINES_ABOVE = 1000
_TEXT = pl.col("text")


def listing_texts(text: str, left_out: Counter[str]) -> pl.DataFrame:
    """For each `line`, the `text` that should begin with what it lists."""
    if re.match(r"\s*(\{|\[\s*\{)", text):
        return _from_table(_json_table(text), left_out)
    lines = _lines(text)
    is_row = _TEXT.str.contains(rf"""(?:^|[{_DELIMITERS}])[\s"'=]*\[?{ADDRESS}""")
    first = lines.filter(is_row).head(1)
    if first.is_empty():
        refuse(lines, _TEXT != "", "is no address, prefix or range, and no other line holds one")
        return lines.clear().select("line", "text")
    row = first["text"].item()
    above = lines.filter(pl.col("line") < first["line"].item())
    heading_line, delimiter, names = _heading(above, row) or (first["line"].item(), "", [])
    # What stands above is a title, unless it looks like an entry.
    looks_listed = _TEXT.str.contains(rf"{IPV4}|^[\w-]+(\.[\w-]+)+(/\S*)?$")
    refuse(above, (pl.col("line") < heading_line) & looks_listed, "is no address, prefix or range")
    rows = lines.filter(pl.col("line") > heading_line if names else pl.col("line") >= heading_line, _TEXT != "")
    if not names and not re.match(BEGINS_WITH_ADDRESS, row):
        delimiter = max(_DELIMITERS, key=row.count)
        names = [""] * len(_cells(row, delimiter))
    if not names:
        return rows.select("line", "text")
    cells = (_TEXT + delimiter).str.extract_all(_cell_pattern(delimiter))
    columns = {
        f"{name} (column {at + 1})": pl.col("cells").list.get(at, null_on_oob=True).str.strip_chars(f" \"'={delimiter}")
        for at, name in enumerate(names)
    }
    return _from_table(rows.select("line", cells=cells).select("line", **columns), left_out)


def _lines(text: str) -> pl.DataFrame:
    """Each line's `whole` text, and its `text` without the comment and with addresses spelled plainly."""
    whole = pl.col("whole")
    lines = pl.DataFrame({"whole": text.split("\n")}).with_row_index("line", 1)
    if '"' in text:
        lines = _with_quoted_lines_joined(lines)
    plain = whole.str.replace_all(r"[\[({](?:\.|dot|DOT)[\])}]", ".").str.replace_many(_ODD_SPELLINGS)
    # A sign in a quoted cell begins no comment, unless it begins the line.
    bare = (
        plain.str.replace(rf'^((?:[^"]|"[^"]*")*?){_COMMENT}', "$1") if '"' in text else plain.str.replace(_COMMENT, "")
    )
    # PeerGuardian's lists have a name before each range.
    bare = bare.str.replace(rf'^\s*"#.*|^.*:({IPV4}-{IPV4})\s*$', "$1").str.strip_chars_end().str.strip_chars_start(" ")
    return lines.with_columns(text=bare.str.replace(rf'^[\s"{_DELIMITERS}]+$', ""))


def _with_quoted_lines_joined(lines: pl.DataFrame) -> pl.DataFrame:
    """A spreadsheet's cell may hold a line break, and what follows it is no row."""
    whole = pl.col("whole")
    is_odd = (whole.str.count_matches('"', literal=True) % 2 == 1) & ~whole.str.contains(r"^\s*[#;]")
    marked = lines.with_columns(is_odd=is_odd).with_columns(is_open=pl.col("is_odd").cum_sum() % 2 == 1)
    openings = marked.filter("is_odd", "is_open")["whole"]
    opens_a_cell = openings.str.contains(rf'(?:^|[{_DELIMITERS}]) *"(?:[^"]|"")*$').all()
    if openings.is_empty() or marked["is_open"].last() or not opens_a_cell:
        return lines
    row = (~pl.col("is_open").shift(fill_value=False)).cum_sum().alias("row")
    return marked.group_by(row, maintain_order=True).agg(pl.first("line"), whole.str.join(" ")).drop("row")


def _cell_pattern(delimiter: str) -> str:
    return rf' *(?:"[^"]*")*[^{delimiter}]*[{delimiter}]'


def _cells(text: str, delimiter: str) -> list[str]:
    return [cell.strip(f' "{delimiter}') for cell in re.findall(_cell_pattern(delimiter), text + delimiter)]


def _named(names: list[str], pattern: str) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, re.sub(r"\(.*|[^a-z]", "", name.lower()))]


def _heading(above: pl.DataFrame, row: str) -> tuple[int, str, list[str]] | None:
    """Its line, delimiter and names. One in a comment, as abuse.ch writes it, must fit the first row and be known."""
    unknown = None
    for line, whole, text in above.select("line", "whole", "text").head(_MOST_LINES_ABOVE).iter_rows():
        words = text or whole.lstrip("#; ").rstrip()
        delimiter = next((mark for mark in sorted(_DELIMITERS, key=words.count, reverse=True) if mark in words), " ")
        names = _cells(words, delimiter)
        fits = len(names) == len(_cells(row, delimiter)) > 1
        if delimiter == " ":
            # Prose has spaces too.
            is_range = _named(names[:1], _START) and _named(names[1:2], _END)
            is_heading = fits and (is_range or (text and _named(names, _HOST) == names[:1]))
        else:
            is_heading = fits and _named(names, _KNOWN)
            unknown = (line, delimiter, names) if text and (fits or _named(names, _KNOWN)) else unknown
        if is_heading:
            return line, delimiter, names
    return unknown


def _json_table(text: str) -> pl.DataFrame:
    read = pl.read_json if text.lstrip().startswith("[") else pl.read_ndjson
    try:
        table = read(io.StringIO(text), infer_schema_length=None)
    except pl.exceptions.PolarsError:
        raise FlowwardenError("as JSON, it must be an array of objects, or have one object a line") from None
    return table.select(pl.col(pl.String).exclude("line")).with_row_index("line", 1)


def _from_table(table: pl.DataFrame, left_out: Counter[str]) -> pl.DataFrame:
    names = table.columns[1:]
    counts = {name: int(table[name].str.contains(BEGINS_WITH_ADDRESS).sum()) for name in names}
    holding = [name for name in names if counts[name]]
    if not holding:
        raise FlowwardenError("no column holds addresses")
    masks = [name for name in _named(names, _MASK) if table[name].str.contains(r"^(/?\d+|(255|0)\.[\d.]+|)$").all()]
    holding = [name for name in holding if name not in masks + _named(holding, _REMARK)] or holding
    chosen = _named(holding, _HOST) or _named(holding, _NETWORK) or holding
    starts, ends = _named(chosen, _START), _named(chosen, _END)
    if len(starts) == len(ends) == 1:
        used, end = starts + ends, pl.col(ends[0]).replace("", None)
        text = pl.concat_str(pl.col(starts[0]).fill_null(""), end, separator="-", ignore_nulls=True)
    elif len(chosen) == 1:
        used, text = chosen + masks, pl.col(chosen[0]).fill_null("")
        if masks:
            mask = pl.col(masks[0]).str.strip_chars("/").replace("", None)
            text = pl.when(mask.is_null() | text.str.contains("/")).then(text).otherwise(text + " mask " + mask)
    else:
        line = table.filter(pl.col(chosen[1]).str.contains(BEGINS_WITH_ADDRESS))["line"][0]
        raise FlowwardenError(
            f"line {line}: {chosen[0].strip()} and {chosen[1].strip()} both hold addresses; "
            "head the one to list with address, or head a range's two with start and end"
        )
    left_out[OTHER_ADDRESSES] += sum(count for name, count in counts.items() if name not in used)
    rows = table.select("line", text=text)
    # Feeds mix addresses with names, URLs and hashes. What is only digits and dots was meant as an address.
    kept = rows.filter(_TEXT.str.contains(rf"{BEGINS_WITH_ADDRESS}|^[-0-9]*\.[-0-9./]*$|^-."))
    left_out["with no address"] += len(rows) - len(kept)
    return kept
