"""One-way records for the pairer, and its flows in the reference's terms."""

import polars as pl

from flowwarden.ingest.pairing import Pairer
from flowwarden.model.addresses import ADDRESS, to_number
from flowwarden.model.flow import TIME, with_text_addresses
from flowwarden.model.hosts import Hosts
from flowwarden.model.ingest_stats import IngestStats
from tests.references.pairing import PERIOD_S, Conversation, End, Record
from tests.support.traffic import NOON_S

EDGE_S = NOON_S // PERIOD_S * PERIOD_S
CLIENT, SERVER, OUTSIDER = ("10.0.0.1", 40000), ("10.0.0.2", 22), ("198.51.100.7", 50000)


def record(start_s, sender=CLIENT, receiver=SERVER, lasts_s=0, **more):
    """`start_s` counts from the beginning of a period."""
    times_s = EDGE_S + start_s, EDGE_S + start_s + lasts_s
    return Record(*times_s, sender, receiver, 6, 10, 5000, "eni-1", False, None, "vpc-1", None)._replace(**more)


def exchange(start_s, client=CLIENT, server=SERVER, **more):
    return [record(start_s, client, server, **more), record(start_s, server, client, **more)]


def as_frame(records):
    def column(values, dtype):
        return pl.Series(list(values), dtype=dtype)

    return pl.DataFrame(
        {
            "start": column((one.start_s * 10**6 for one in records), pl.Int64).cast(TIME),
            "end": column((one.end_s * 10**6 for one in records), pl.Int64).cast(TIME),
            "src_ip": column((to_number(one.sender[0]) for one in records), ADDRESS),
            "dst_ip": column((to_number(one.receiver[0]) for one in records), ADDRESS),
            "src_port": column((one.sender[1] for one in records), pl.UInt16),
            "dst_port": column((one.receiver[1] for one in records), pl.UInt16),
            "protocol": column((one.protocol for one in records), pl.UInt8),
            "packets": column((one.packets for one in records), pl.Int64),
            "bytes": column((one.bytes for one in records), pl.Int64),
            "interface_id": column((one.interface for one in records), pl.Categorical),
            "blocked": column((one.blocked for one in records), pl.Boolean),
            "continues": column((one.continues for one in records), pl.Boolean),
            "vpc_id": column((one.scope for one in records), pl.Categorical),
            "own_ip": column((one.own and to_number(one.own[0]) for one in records), ADDRESS),
        }
    )


def pairer_of(records, by_period=True, batch_rows=10**6, stats=None):
    pairer = Pairer(Hosts(), stats or IngestStats(), by_period)
    for batch in (records if isinstance(records, pl.DataFrame) else as_frame(records)).iter_slices(batch_rows):
        pairer.push(batch)
    return pairer


def listed(batches):
    """A dict for each flow, without its nulls and with its increments, in a fixed order. Times are in seconds."""
    flows = []
    for batch in batches:
        in_seconds = pl.col(TIME).dt.epoch("s")
        rows = [
            row | {"increments": []} for row in with_text_addresses(batch.frame).with_columns(in_seconds).to_dicts()
        ]
        for flow, start_us, end_us, *sizes in sorted(zip(*(one.tolist() for one in batch.increments), strict=True)):
            rows[flow]["increments"].append((start_us // 10**6, end_us // 10**6, *sizes))
        flows += [{name: value for name, value in sorted(row.items()) if value is not None} for row in rows]
    return sorted(flows, key=lambda flow: (flow["start"], repr(flow)))


def flows_of(records, by_period=True):
    return listed(pairer_of(records, by_period).flows())


def as_conversation(flow):
    ends = [
        End(
            *(flow.get(f"{side}_{name}") for name in ("ip", "port", "scope", "packets", "bytes")),
            sorted((start_s, sizes[place]) for start_s, _, *sizes in flow["increments"] if sizes[place]),
        )
        for place, side in enumerate(["src", "dst"])
    ]
    opened_s = flow.get("opened", flow["start"])
    return Conversation(flow["start"], flow["end"], opened_s, flow["protocol"], tuple(sorted(ends)))
