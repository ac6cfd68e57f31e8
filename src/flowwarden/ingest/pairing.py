"""One-way records to two-way flows, across files and interfaces.

Records have the common address, port and time columns, `packets` and `bytes`. Where the source knows them:

- `blocked`, `flags` (TCP), `label` and the cloud resource columns;
- `observer`, which tells two sensors' copies apart where `interface_id` does not;
- `cached`, if a record sums up an entry of a cache, so that an equal one of the same second is a second metering;
- `own_ip`, the address of the logged side;
- `opens`, if the sender opened the flow, and `continues`, if the record cannot be a flow's first;
- `payload_bytes`; `outcome`, if the source has judged the record; `sampled`, if it covers only some of the packets;
- `reverse_packets`, `reverse_bytes` and `reverse_payload_bytes`, if the record covers the way back too.
"""

from typing import NamedTuple

import polars as pl

from flowwarden.ingest.initiator import orient, serving_endpoints, with_signs
from flowwarden.ingest.interfaces import mark_own_end, own_addresses
from flowwarden.ingest.stitching import KEY, PAIR, number_conversations
from flowwarden.model.flow import RESOURCE_COLUMNS
from flowwarden.model.ingest_stats import IngestStats
from flowwarden.model.labels import BENIGN, families
from flowwarden.tables.parts import LocalParts, Parts
from flowwarden.tables.runs import Aggregate, reduce_runs
from flowwarden.tables.spill import Partitions

_SIZES = ("packets", "bytes", "payload_bytes")


class _Summary(NamedTuple):
    serving: pl.Series
    flows: int
    repeats: int
    lacks_sizes: bool


class Pairing:
    """Takes records in any order, and gives flows once all have arrived."""

    def __init__(self, stats: IngestStats) -> None:
        self._stats = stats
        self._records = Partitions(PAIR)

    def add(self, records: pl.DataFrame) -> None:
        self._records.add(prepared(records))

    def flows(self) -> Parts:
        """Adding ends here."""
        records, self._records = LocalParts(self._records.loads), Partitions(PAIR)
        return paired(records, self._stats)


def prepared(records: pl.DataFrame) -> pl.DataFrame:
    """Records as `paired` takes them."""
    return _in_address_order(_with_reverse_records(records))


def paired(records: Parts, stats: IngestStats) -> Parts:
    """Flows, from prepared records in parts by `PAIR`. They are counted in the ingest stats."""
    results, conversations = records.sifted(_conversations)
    stats.flows += sum(part.flows for part in results)
    stats.skip("records delivered twice", sum(part.repeats for part in results))
    if any(part.lacks_sizes for part in results):
        stats.lacking.add("some sizes")
    # A service is recognised in one pair of hosts and then known in all.
    serving = pl.concat([pl.Series(dtype=pl.UInt64), *(part.serving for part in results)]).unique()
    own = own_addresses(conversations)
    return conversations.then(lambda part: orient(mark_own_end(part, own), serving))


def _conversations(records: pl.DataFrame) -> tuple[_Summary, pl.DataFrame]:
    numbered = number_conversations(records)
    distinct = _without_repeats(numbered)
    conversations = with_signs(_with_unknown_sizes(_sum_conversations(distinct)))
    serving, repeats = serving_endpoints(conversations), len(numbered) - len(distinct)
    return _Summary(serving, len(conversations), repeats, _lacks_sizes(conversations)), conversations


def _with_reverse_records(records: pl.DataFrame) -> pl.DataFrame:
    if "reverse_packets" not in records.columns:
        return records
    sizes = {name: f"reverse_{name}" for name in _SIZES if f"reverse_{name}" in records.columns}
    swapped = {"src_ip": "dst_ip", "src_port": "dst_port", **sizes}
    reverse = records.filter(pl.coalesce("reverse_packets", "reverse_bytes") > 0)
    reverse = reverse.rename(swapped | {b: a for a, b in swapped.items()}).drop("opens", "flags", strict=False)
    return pl.concat([records, reverse], how="diagonal").drop(sizes.values())


def _in_address_order(records: pl.DataFrame) -> pl.DataFrame:
    """Call the lower endpoint `a`, so that both directions have one key."""
    src_ip, dst_ip, from_a = pl.col("src_ip"), pl.col("dst_ip"), pl.col("from_a")
    lower = (src_ip < dst_ip) | ((src_ip == dst_ip) & (pl.col("src_port") <= pl.col("dst_port")).fill_null(True))
    ends = {
        f"{end}_{part}": pl.when(from_a).then(f"{this}_{part}").otherwise(f"{other}_{part}")
        for end, this, other in [("a", "src", "dst"), ("b", "dst", "src")]
        for part in ("ip", "port")
    }
    ordered = records.lazy().with_columns(from_a=lower).with_columns(**ends)
    if "own_ip" in records.columns:
        own_ip = pl.col("own_ip")
        a_is_own = pl.when(own_ip == pl.col("a_ip")).then(True).when(own_ip == pl.col("b_ip")).then(False)
        ordered = ordered.with_columns(a_is_own=a_is_own).drop("own_ip")
    return ordered.drop("src_ip", "dst_ip", "src_port", "dst_port").collect()


def _without_repeats(records: pl.DataFrame) -> pl.DataFrame:
    """Drop records that were delivered twice. Equal records lie together, in runs with one start time."""
    conversation, start, from_a = pl.col("conversation"), pl.col("start").dt.epoch("s"), pl.col("from_a")

    def same_run(distance: int) -> pl.Expr:
        return (conversation == conversation.shift(distance)) & (start == start.shift(distance))

    suspect = (same_run(2) | (same_run(1) & (from_a == from_a.shift()))).fill_null(False)
    suspects = records.filter(suspect)["conversation"]
    if suspects.is_empty():
        return records
    doubtful = records.with_row_index().filter(conversation.is_in(suspects.implode()))
    if "cached" in records.columns:
        doubtful = doubtful.with_columns(
            start=pl.when("cached").then(pl.col("start").dt.truncate("1s")).otherwise("start"),
            end=pl.when("cached").then(None).otherwise("end"),
        )
    repeats = doubtful.filter(~pl.struct(pl.exclude("index", *KEY)).is_first_distinct())["index"]
    return records.filter(~pl.int_range(pl.len(), dtype=pl.UInt32).is_in(repeats.implode()))


def _sum_conversations(records: pl.DataFrame) -> pl.DataFrame:
    present, conversation = records.columns, pl.col("conversation")
    observer = next((name for name in ("observer", "interface_id") if name in present), None)
    watcher = pl.col(observer or "conversation").to_physical()
    begins = conversation.ne_missing(conversation.shift())
    sided, aggregates = _by_side(records)
    aggregates |= {name: "first" for name in (*KEY, *RESOURCE_COLUMNS, "a_is_own") if name in present}
    other_observer = ~begins & watcher.ne_missing(watcher.shift())
    if (shared := sided.filter(other_observer)["conversation"]).is_empty():
        return reduce_runs(sided, sided.select(begins).to_series(), aggregates)
    # Every interface on the path logs the same packets. Believe the one that saw most.
    is_shared = conversation.is_in(shared.implode())
    alone, copies = sided.filter(~is_shared), sided.filter(is_shared).sort(conversation, observer, maintain_order=True)
    by_observer = reduce_runs(
        copies, copies.select(begins | other_observer).to_series(), aggregates | {"conversation": "first"}
    )
    most: dict[str, Aggregate] = {name: "max" if how == "sum" else how for name, how in aggregates.items()}
    steps = [(alone, aggregates), (by_observer, most)]
    return pl.concat(reduce_runs(rows, rows.select(begins).to_series(), how) for rows, how in steps if len(rows))


def _by_side(records: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, Aggregate]]:
    """The records with a column for each end of what a sender reports, and how each column adds up."""
    present, columns = records.columns, dict[str, tuple[pl.Expr, Aggregate]]()
    sizes = [name for name in _SIZES if name in present]
    is_attack = pl.lit(families(records["label"]) != BENIGN) if "label" in present else None
    for end, sent in {"a": pl.col("from_a"), "b": ~pl.col("from_a")}.items():
        columns |= {f"{end}_{name}": (pl.col(name) * sent, "sum") for name in sizes}
        columns[f"{end}_start"] = pl.when(sent).then("start"), "min"
        if "flags" in present:
            columns[f"{end}_flags"] = pl.when(sent).then("flags"), "bitwise_or"
        if "blocked" in present:
            columns[f"{end}_passed"] = sent & ~pl.col("blocked").fill_null(False), "bitwise_or"
        if "opens" in present:
            columns[f"{end}_opens"] = sent & pl.col("opens"), "max"
        if is_attack is not None:
            columns[f"{end}_label"] = pl.when(sent).then(pl.col("label").cast(pl.String)), "max"
            columns[f"{end}_attack"] = pl.when(sent & is_attack).then(pl.col("label").cast(pl.String)), "max"
    columns |= {f"{name}_known": (pl.col(name).is_not_null(), "max") for name in sizes if records[name].has_nulls()}
    columns |= {name: (pl.col(name), "max") for name in ("end", "sampled") if name in present}
    if "continues" in present:
        columns["continues"] = pl.col("continues").fill_null(False), "min"
    if "outcome" in present:
        # The outcomes are listed from the furthest that an attempt can get.
        columns["furthest"] = pl.col("outcome").to_physical(), "min"
    sided = records.with_columns(**{name: value for name, (value, _) in columns.items()})
    return sided, {name: how for name, (_, how) in columns.items()}


def _with_unknown_sizes(conversations: pl.DataFrame) -> pl.DataFrame:
    """A sum of unknown counts comes out as zero, which would say that nothing was sent."""
    doubtful = [name for name in _SIZES if f"{name}_known" in conversations.columns]
    sizes = [pl.when(f"{name}_known").then(f"{end}_{name}") for end in "ab" for name in doubtful]
    return conversations.with_columns(sizes).drop(f"{name}_known" for name in doubtful)


def _lacks_sizes(conversations: pl.DataFrame) -> bool:
    """What a firewall stopped has no size to miss."""
    unsized = conversations.filter(pl.col("a_bytes").is_null())
    return not (
        unsized.filter(pl.col("a_passed") | pl.col("b_passed")) if "a_passed" in unsized else unsized
    ).is_empty()
