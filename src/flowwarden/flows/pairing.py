"""One-way records to two-way flows, across files and interfaces.

Records have the common address, port and time columns, `packets` and `bytes`. Where the source knows them:

- `blocked`, `flags` (TCP), `label` and the cloud resource columns;
- `observer`, which tells two sensors' copies apart where `interface_id` does not;
- `own_ip`, the address of the logged side;
- `opens`, if the sender opened the flow, and `continues`, if the record cannot be a flow's first;
- `reverse_packets` and `reverse_bytes`, if the record covers the way back too.
"""

import polars as pl

from flowwarden.flows.initiator import orient, serving_endpoints
from flowwarden.flows.interfaces import mark_own_end, own_addresses
from flowwarden.flows.keys import hash_of
from flowwarden.flows.parts import LocalParts, Parts
from flowwarden.flows.runs import Aggregate, reduce_runs
from flowwarden.flows.schema import RESOURCE_COLUMNS
from flowwarden.flows.spill import Partitions
from flowwarden.flows.tally import Tally

# A longer silence ends a flow. Record times may be a minute late, and windows a minute apart.
STITCH_GAP_S = 120
CONTINUATION_GAP_S = 3600
_KEY = ["a_ip", "b_ip", "a_port", "b_port", "protocol"]
PAIR = pl.col("a_ip").hash(1) ^ pl.col("b_ip").hash(2)


class Pairing:
    """Takes records in any order, and gives flows once all have arrived."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._records = Partitions(PAIR)

    def add(self, records: pl.DataFrame) -> None:
        self._records.add(prepared(records))

    def flows(self) -> Parts:
        """Adding ends here."""
        records, self._records = LocalParts(self._records.loads), Partitions(PAIR)
        return paired(records, self._tally)


def prepared(records: pl.DataFrame) -> pl.DataFrame:
    """Records as `paired` takes them."""
    return _in_address_order(_with_reverse_records(records))


def paired(records: Parts, tally: Tally) -> Parts:
    """Flows, from prepared records in parts by `PAIR`. They are counted in the tally."""
    results, conversations = records.sifted(_conversations)
    tally.flows += sum(count for _, count, _ in results)
    tally.skip("records delivered twice", sum(repeats for _, _, repeats in results))
    # A service is recognised in one pair of hosts and then known in all.
    serving = pl.concat([pl.Series(dtype=pl.UInt64), *(endpoints for endpoints, _, _ in results)]).unique()
    own = own_addresses(conversations)
    return conversations.then(lambda part: orient(mark_own_end(part, own), serving))


def _conversations(records: pl.DataFrame) -> tuple[tuple[pl.Series, int, int], pl.DataFrame]:
    numbered = _number_conversations(records)
    distinct = _without_repeats(numbered)
    conversations = _with_unknown_sizes(_sum_conversations(distinct))
    return (serving_endpoints(conversations), len(conversations), len(numbered) - len(distinct)), conversations


def _with_reverse_records(records: pl.DataFrame) -> pl.DataFrame:
    if "reverse_packets" not in records.columns:
        return records
    swapped = {
        "src_ip": "dst_ip",
        "src_port": "dst_port",
        "packets": "reverse_packets",
        "bytes": "reverse_bytes",
    }
    reverse = records.filter(pl.col("reverse_packets") > 0).rename(swapped | {b: a for a, b in swapped.items()})
    reverse = reverse.drop("opens", "flags", strict=False)
    return pl.concat([records, reverse], how="diagonal").drop("reverse_packets", "reverse_bytes")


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
        ordered = ordered.with_columns(a_is_own=pl.col("own_ip") == pl.col("a_ip")).drop("own_ip")
    return ordered.drop("src_ip", "dst_ip", "src_port", "dst_port").collect()


def _number_conversations(records: pl.DataFrame) -> pl.DataFrame:
    start_s, end_s = pl.col("start").dt.epoch("s"), pl.col("end").dt.epoch("s")
    # One sort on one number: the key's hash, then the time.
    order = hash_of(_KEY).cast(pl.Int128) * 2**40 + start_s.cast(pl.Int128)
    ordered = records.rechunk()[records.select(order.arg_sort()).to_series()]
    new_key = pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in _KEY)
    # Each key gets its own stretch of one time line, so a single running maximum serves them all.
    offset_s = pl.col("key_number").cast(pl.Int64) * 2**36
    silence_s = offset_s + start_s - (offset_s + end_s).cum_max().shift()
    gap_s = pl.lit(STITCH_GAP_S)
    if "continues" in records.columns:
        gap_s = pl.when("continues").then(CONTINUATION_GAP_S).otherwise(gap_s)
    return (
        ordered.with_columns(key_number=new_key.cum_sum())
        .with_columns(conversation=(silence_s > gap_s).fill_null(True).cum_sum().set_sorted())
        .drop("key_number")
    )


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
    repeats = doubtful.filter(~pl.struct(pl.exclude("index", *_KEY)).is_first_distinct())["index"]
    return records.filter(~pl.int_range(pl.len(), dtype=pl.UInt32).is_in(repeats.implode()))


def _sum_conversations(records: pl.DataFrame) -> pl.DataFrame:
    present, conversation = records.columns, pl.col("conversation")
    observer = next((name for name in ("observer", "interface_id") if name in present), None)
    watcher = pl.col(observer or "conversation").to_physical()
    begins = conversation.ne_missing(conversation.shift())
    sided, aggregates = _by_side(records)
    aggregates |= {name: "first" for name in (*_KEY, *RESOURCE_COLUMNS, "a_is_own") if name in present}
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
    for end, sent in {"a": pl.col("from_a"), "b": ~pl.col("from_a")}.items():
        columns |= {f"{end}_{name}": (pl.col(name) * sent, "sum") for name in ("packets", "bytes")}
        columns[f"{end}_start"] = pl.when(sent).then("start"), "min"
        if "flags" in present:
            columns[f"{end}_flags"] = pl.when(sent).then("flags"), "bitwise_or"
        if "blocked" in present:
            columns[f"{end}_passed"] = sent & ~pl.col("blocked").fill_null(False), "bitwise_or"
        if "opens" in present:
            columns[f"{end}_opens"] = sent & pl.col("opens"), "max"
    if records["packets"].has_nulls() or records["bytes"].has_nulls():
        columns |= {f"{name}_known": (pl.col(name).is_not_null(), "max") for name in ("packets", "bytes")}
    columns |= {name: (pl.col(name), "max") for name in ("end", "label") if name in present}
    sided = records.with_columns(**{name: value for name, (value, _) in columns.items()})
    return sided, {name: how for name, (_, how) in columns.items()}


def _with_unknown_sizes(conversations: pl.DataFrame) -> pl.DataFrame:
    """A sum of unknown counts comes out as zero, which would say that nothing was sent."""
    if "packets_known" not in conversations.columns:
        return conversations
    sizes = [pl.when(f"{name}_known").then(f"{end}_{name}") for end in "ab" for name in ("packets", "bytes")]
    return conversations.with_columns(sizes).drop("packets_known", "bytes_known")
