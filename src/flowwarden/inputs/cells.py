"""Cells to typed values. A cell that cannot be read marks its row, and is never taken for unknown."""

from datetime import tzinfo

import polars as pl

from flowwarden.inputs.format import (
    DTYPES,
    FEW_ROWS,
    NUMERIC_CELLS,
    SYMBOL_CELLS,
    Cell,
    Rows,
    by_symbol,
    distinct_values,
    nulls,
)
from flowwarden.inputs.scanning.strings import as_addresses
from flowwarden.inputs.times import from_epoch, is_rounded, is_unset, parse_times
from flowwarden.inputs.zones import from_zone
from flowwarden.model.addresses import AddressBook
from flowwarden.model.flow import PROBLEM, PROTOCOL_NUMBERS, TIME

MISSING = ["", "-", "(empty)", "null", "NULL", "None", "NA", "N/A", "n/a"]
_TRUTH = {
    "t": True,
    "true": True,
    "1": True,
    "yes": True,
    "f": False,
    "false": False,
    "0": False,
    "no": False,
}
_GROUPED = r"^\d{1,3}([.,' \u{a0}\u{202f}]\d{3})+$"
# A comma that cannot be a thousands separator, and the same for a point.
_DECIMAL_MARK = r"^[-+]?(?:[\d{other}]*{mark}(?:\d{{1,2}}|\d{{4,}}|\d+[eE].+)|(?:0|\d{{4,}}|.*{other}\d+){mark}\d+)$"
_SAMPLE_ROWS = 4096
# Columns that need no check, if they have their type.
_READY_IF_TYPED = (Cell.NUMBER, Cell.ADDRESS, Cell.PORT, Cell.PROTOCOL, Cell.BOOLEAN)
_READY_IF_SCANNED = (*_READY_IF_TYPED, Cell.COUNT, Cell.SYMBOL)


def typed_fields(rows: Rows, date_order: str | None, zone: tzinfo | None, addresses: AddressBook) -> pl.DataFrame:
    """`zone` is that of times which name none; None is this machine's."""
    frame, kinds = rows.frame, rows.format.fields
    date_order = date_order or ("day-first" if rows.format.day_first else None)
    decimal_comma = _uses_decimal_comma(rows)
    ready = _READY_IF_SCANNED if rows.is_scanned else _READY_IF_TYPED
    columns, problems = [], []
    for name, dtype in frame.schema.items():
        is_ready = kinds.get(name) in ready and dtype == DTYPES[kinds[name]]
        if is_ready or name not in kinds or name in rows.format.spare_times:
            continue
        raw = frame[name]
        if kinds[raw.name] == Cell.ADDRESS and not raw.dtype.is_nested():
            typed = as_addresses(raw, addresses)
            if typed.null_count() > raw.null_count():
                has_unreadable = without_missing(raw.filter(typed.is_null())).count() > 0
                raw = without_missing(raw) if has_unreadable else typed
        else:
            is_symbol = raw.dtype == pl.String and kinds[raw.name] in SYMBOL_CELLS
            raw = raw if rows.is_scanned else without_missing(_as_symbols(raw) if is_symbol else raw)
            typed = _parse(raw, kinds[raw.name], decimal_comma, date_order).alias(raw.name)
        if kinds[raw.name] == Cell.TIME:
            typed = from_zone(typed, raw, zone)
        if name == rows.format.local_time and is_unset(typed).any():
            spares = [without_missing(frame[spare]) for spare in rows.format.spare_times if spare in frame.columns]
            columns += [
                from_zone(_parse(one, Cell.TIME, False, date_order), one, zone).alias(one.name) for one in spares
            ]
        columns.append(typed)
        if typed.null_count() == raw.null_count():
            continue
        if typed.null_count() == len(typed) and raw.name in rows.format.expendable:
            continue
        shown = pl.lit(raw).cast(pl.String).str.slice(0, 40)
        message = pl.format(f"unreadable {raw.name}: '{{}}'", shown)
        if kinds[raw.name] == Cell.TIME and raw.dtype == pl.String:
            rounded = pl.format(
                f"a rounded {raw.name}: '{{}}' has lost digits, as in a spreadsheet; export it again", shown
            )
            message = pl.when(is_rounded(raw)).then(rounded).otherwise(message)
        problems.append(pl.when(pl.lit(typed.is_null() & raw.is_not_null())).then(message))
    typed_frame = frame.with_columns(columns)
    return typed_frame.with_columns(pl.coalesce(PROBLEM, *problems)) if problems else typed_frame


def _as_symbols(texts: pl.Series) -> pl.Series:
    """Many columns hold one value throughout, or two, and comparing is quicker than hashing."""
    if len(texts) > FEW_ROWS and not texts.has_nulls():
        is_other = texts != texts[:1]
        if not (other := is_other.arg_max()):
            return texts[:1].cast(pl.Categorical).new_from_index(0, len(texts))
        if (is_other == (texts == texts[other])).all():
            return texts[[0, other]].cast(pl.Categorical)[is_other.cast(pl.UInt32)]
    return texts.cast(pl.Categorical)


def without_missing(raw: pl.Series) -> pl.Series:
    if isinstance(raw.dtype, pl.Categorical):
        distinct = (raw if len(raw) <= FEW_ROWS else distinct_values(raw)).to_list()
        if not any(symbol in MISSING or symbol != symbol.strip() for symbol in distinct if symbol is not None):
            return raw
    elif raw.dtype.is_float():
        return raw.fill_nan(None)
    elif raw.dtype != pl.String:
        return raw
    text = pl.col(raw.name).cast(pl.String).str.strip_chars()
    return raw.to_frame().select(pl.when(~text.is_in(MISSING)).then(text)).to_series()


def _parse(raw: pl.Series, kind: Cell, decimal_comma: bool, date_order: str | None) -> pl.Series:
    if raw.null_count() == len(raw) or raw.dtype.is_nested():
        return nulls(DTYPES[kind], len(raw))
    is_number = raw.dtype.is_numeric()
    if kind == Cell.TIME and raw.dtype.is_temporal():
        return raw.cast(TIME, strict=False)
    if kind == Cell.NUMBER and raw.dtype == pl.Duration:
        return raw.dt.total_microseconds() / 1e6
    if kind == Cell.SYMBOL and raw.dtype.is_integer():
        return by_symbol(raw, str, DTYPES[kind])
    if not (is_number and (kind in NUMERIC_CELLS or kind == Cell.PROTOCOL)) and (
        not isinstance(raw.dtype, pl.Categorical) or kind in NUMERIC_CELLS
    ):
        raw = raw.cast(pl.String, strict=False)
    match kind:
        case Cell.TEXT | Cell.SYMBOL:
            return raw.cast(DTYPES[kind])
        case Cell.BOOLEAN:
            return by_symbol(raw, lambda text: _TRUTH.get(text.lower()), pl.Boolean())
        case Cell.PROTOCOL if not is_number:
            return by_symbol(raw, protocol_number, pl.UInt8())
        case Cell.NUMBER:
            return raw.cast(pl.Float64) if is_number else _numbers(raw, decimal_comma)
        case Cell.TIME if is_number:
            return from_epoch(raw)
        case Cell.TIME:
            epochs = _epochs(raw, decimal_comma) if raw.str.contains(r"^[\d.,eE+]+$").any() else None
            if epochs is not None and epochs.null_count() == raw.null_count():
                return epochs
            times = parse_times(raw, date_order)
            return times if epochs is None else times.fill_null(epochs)
        case _:
            return _whole_numbers(raw, "," if decimal_comma else ".").cast(DTYPES[kind], strict=False)


def _epochs(texts: pl.Series, decimal_comma: bool) -> pl.Series:
    return from_epoch(_numbers(texts.set(is_rounded(texts), None), decimal_comma))


def protocol_number(text: str) -> int | None:
    try:
        number = float(text)
    except ValueError:
        return PROTOCOL_NUMBERS.get(text.lower())
    return int(number) if number in range(256) else None


def _numbers(texts: pl.Series, decimal_comma: bool) -> pl.Series:
    if decimal_comma:
        grouped = texts.str.contains(r"^-?\d{1,3}(\.\d{3})+(,\d*)?$").fill_null(False)
        texts = texts.str.replace_all(".", "", literal=True).zip_with(grouped, texts)
        return texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    numbers = texts.cast(pl.Float64, strict=False)
    if numbers.null_count() == texts.null_count():
        return numbers
    grouped = texts.str.contains(r"^-?\d{1,3}(,\d{3})+(\.\d*)?$").fill_null(False)
    return texts.str.replace_all(",", "", literal=True).zip_with(grouped, texts).cast(pl.Float64, strict=False)


def _whole_numbers(raw: pl.Series, decimal_mark: str) -> pl.Series:
    """Counts and ports: never negative or fractional."""
    if raw.dtype == pl.String:
        numbers = raw.cast(pl.Int64, strict=False)
        if numbers.null_count() > raw.null_count():
            # 5.000 is five only where every value has such a tail.
            if not raw.str.contains(f"[{decimal_mark}]0+$").all():
                raw = raw.str.replace_all(r"\D", "").zip_with(raw.str.contains(_GROUPED).fill_null(False), raw)
            return _whole_numbers(raw.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False), ".")
        raw = numbers
    if raw.dtype.is_unsigned_integer() or (raw.dtype.is_integer() and not (raw < 0).any()):
        return raw
    number = pl.col(raw.name)
    return raw.to_frame().select(pl.when(number >= 0, number % 1 == 0).then(number)).to_series()


def _uses_decimal_comma(rows: Rows) -> bool:
    kinds = rows.format.fields
    texts = [
        rows.frame[name].gather_every(len(rows.frame) // _SAMPLE_ROWS + 1)
        for name, dtype in rows.frame.schema.items()
        if kinds.get(name) in (Cell.NUMBER, Cell.TIME) and dtype == pl.String
    ]
    if not texts:
        return False
    sample = pl.concat(texts).str.strip_chars()
    commas, points = (
        sample.str.contains(_DECIMAL_MARK.format(mark=mark, other=other)).sum()
        for mark, other in [(",", r"\."), (r"\.", ",")]
    )
    return commas > points or (commas == points and rows.semicolons and sample.str.contains(",").any())
