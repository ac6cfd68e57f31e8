"""Any table whose columns the configuration maps to ours."""

import re
from collections.abc import Mapping, Sequence
from functools import partial

import polars as pl

from flowwarden.errors import FlowwardenError
from flowwarden.inputs.format import LACKS, REPAIR, Cell, Format, by_symbol, field_or_null, has_all
from flowwarden.inputs.formats.own import OWN, with_common_columns
from flowwarden.model.flow import COMMON_COLUMNS, OPTIONAL_COLUMNS, RESOURCE_COLUMNS
from flowwarden.model.outcome import continues_connection, outcome

# What other tables may have in place of ours. With `packets` or `bytes`, a row is one direction.
_MAPPED_ONLY = {
    "duration_s": Cell.NUMBER,
    **dict.fromkeys(["packets", "bytes", "tcp_flags", "sampling_rate"], Cell.COUNT),
    "action": Cell.SYMBOL,
}
_MAPPABLE = {name: OWN.fields[name] for name in (*COMMON_COLUMNS, *OPTIONAL_COLUMNS)} | _MAPPED_ONLY
_ONE_WAY_SIZES = ("packets", "bytes")
_TWO_WAY_SIZES = ("src_packets", "dst_packets", "src_bytes", "dst_bytes", "src_payload_bytes", "dst_payload_bytes")
# These change what the other columns mean, so they are read even if they are not mapped.
_UNASKED = {"sampling_rate": ("samplingrate",), "action": ("action", "disposition", "verdict")}
_STOPPED = re.compile(r"block(ed)?|den(y|ied)|drop(ped)?|reject(ed)?", re.IGNORECASE)


def with_columns(columns: Mapping[str, str]) -> Format:
    """`columns` gives, for each of our names, what the table calls it."""
    if unknown := sorted(set(columns) - set(_MAPPABLE)):
        raise FlowwardenError(f"input.columns: {unknown[0]!r} is no column; choose from {', '.join(_MAPPABLE)}")
    if missing := [name for name in ("start", "src_ip", "dst_ip") if name not in columns]:
        raise FlowwardenError(f"input.columns: map {' and '.join(missing)} too")
    one_way = not columns.keys().isdisjoint(_ONE_WAY_SIZES)
    if one_way and (clashing := [name for name in _TWO_WAY_SIZES if name in columns]):
        raise FlowwardenError(
            f"input.columns: with packets or bytes a row is one direction, so it has no {clashing[0]}; "
            "for two-way rows, map src_packets and src_bytes instead"
        )
    return Format(
        name="mapped",
        fields={name: _MAPPABLE[name] for name in (*columns, *_UNASKED)},
        recognises=has_all(*columns),
        convert=_convert_records if one_way else _convert_flows,
        locate=partial(_locate, columns),
        expendable=[name for name in _UNASKED if name not in columns],
        one_way=one_way,
        lacks=_lacks,
    )


def _folded(name: str) -> str:
    """Without case and punctuation, in any script."""
    return re.sub(r"[\W_]", "", name.casefold())


def _locate(columns: Mapping[str, str], header: Sequence[str]) -> dict[str, int]:
    """The column spelled just so comes first. That a table has a column of our own name means nothing."""
    folded, found = [_folded(name) for name in header], {}
    for name, spelling in columns.items():
        if spelling in header:
            found[name] = header.index(spelling)
        elif _folded(spelling) in folded:
            found[name] = folded.index(_folded(spelling))
    last_keys = {_folded(name.rsplit("/", 1)[-1]): at for at, name in enumerate(header) if at not in found.values()}
    for name, spellings in _UNASKED.items():
        if name not in columns and (present := [last_keys[one] for one in spellings if one in last_keys]):
            found[name] = present[0]
    return found


def _scaled(frame: pl.DataFrame) -> tuple[pl.DataFrame, list[pl.Expr]]:
    """Counts of sampled packets as estimates of all, and the columns that say so."""
    if "sampling_rate" not in frame.columns:
        return frame, []
    rate = frame["sampling_rate"].fill_null(1).clip(1)
    sizes = [name for name in (*_ONE_WAY_SIZES, *_TWO_WAY_SIZES) if name in frame.columns]
    notes = {LACKS: "every packet", REPAIR: "sampled records, whose sizes were multiplied by their sampling_rate"}
    scaled = frame.with_columns(pl.col(sizes) * rate).drop("sampling_rate")
    return scaled, [pl.when(rate > 1).then(pl.lit(note)).alias(name) for name, note in notes.items()]


def _is_stopped(frame: pl.DataFrame) -> pl.Series:
    return by_symbol(frame["action"], lambda action: bool(_STOPPED.fullmatch(action)), pl.Boolean())


def _convert_flows(frame: pl.DataFrame, meter: str) -> pl.DataFrame:
    frame, notes = _scaled(frame)
    flows = OWN.convert(frame, meter).with_columns(notes)
    if "action" not in frame.columns:
        return flows
    # A session may be cut short after it was answered.
    is_blocked = pl.lit(_is_stopped(frame)) & pl.col("outcome").ne_missing("answered")
    return flows.with_columns(outcome=pl.when(is_blocked).then(outcome("blocked")).otherwise("outcome"))


def _convert_records(frame: pl.DataFrame, meter: str) -> pl.DataFrame:
    frame, notes = _scaled(frame)
    field = field_or_null(frame, _MAPPABLE)
    known: dict[str, pl.Expr | pl.Series] = {name: field(name) for name in _ONE_WAY_SIZES}
    if "tcp_flags" in frame.columns:
        flags = (pl.col("tcp_flags") % 256).cast(pl.UInt8)
        # Some exporters send no flags, and leave zero.
        flags = pl.when(flags > 0).then(flags)
        known |= {"flags": flags, "continues": continues_connection(pl.col("protocol"), flags)}
    if "action" in frame.columns:
        known["blocked"] = _is_stopped(frame)
    if "outcome" in frame.columns:
        known["outcome"] = OWN.convert(frame, meter)["outcome"]
    kept = ["start", "end", "src_ip", "src_port", "dst_ip", "dst_port", "protocol"]
    kept += [name for name in (*RESOURCE_COLUMNS, "label") if name in frame.columns]
    return with_common_columns(frame, _MAPPABLE).select(*kept, *notes, **known)


def _lacks(fields: set[str]) -> set[str]:
    sources = {
        "flags": {"tcp_flags", "outcome"},
        "ports": {"dst_port"},
        "protocol": {"protocol", "outcome"},
        "sizes": {"bytes", "src_bytes", "src_payload_bytes"},
    }
    return {fact for fact, names in sources.items() if fields.isdisjoint(names)}
