"""Coverage-guided fuzzing of our own parsers: python -m tests.fuzz TARGET SECONDS.

The meter's kernels run as machine code, with Numba's bounds checking on. Atheris cannot see their branches, so it is
guided by the Python around them and by what they decode.
"""

import contextlib
import functools
import importlib
import io
import os
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

from tests.support.kernels import check_bounds

TARGET, SECONDS = sys.argv[1:3]
os.environ["POLARS_MAX_THREADS"] = "1"
check_bounds()
# Numba cannot compile instrumented functions, so the meter is imported first.
importlib.import_module("flowwarden.inputs.captures")
with atheris.instrument_imports(include=["flowwarden"]):
    import polars as pl

    from flowwarden.errors import FlowwardenError
    from flowwarden.inputs.meter.containers import read_frames
    from flowwarden.inputs.meter.meter import Decoder, Meter
    from flowwarden.inputs.reader import FlowReader
    from flowwarden.inputs.sources import Source
    from flowwarden.model.addresses import format_addresses, parse_addresses
    from flowwarden.model.ingest_stats import IngestStats
    from tests.support import packets, renderers, tables, traffic


def read_text(data):
    with contextlib.suppress(FlowwardenError):
        list(FlowReader(Source("input.log", lambda: io.BytesIO(data), size_bytes=len(data))))


def read_capture(data):
    meter, outcomes = Meter(stats := IngestStats(), max_open_flows=256), []
    try:
        for decoded in Decoder(stats).decode(read_frames(io.BytesIO(data))):
            list(meter.add(decoded))
            outcomes += decoded[["protocol", "header_bytes", "is_later_fragment", "is_ssh"]].tolist()
            outcomes += [(int(min(packet["tunnel_id"], 0)), bool(packet["src_high"])) for packet in decoded]
    except FlowwardenError as error:
        outcomes.append(str(error)[:10])
    for outcome in [*outcomes, *stats.skipped]:
        branch_for(hash(outcome) % 512)()


@functools.cache
def branch_for(number):
    """A function of its own for each outcome, so that a new outcome counts as new coverage."""
    return atheris.instrument_func(eval(f"lambda: {number}"))


def read_addresses(data):
    numbers = parse_addresses(pl.Series(data.decode(errors="replace").split("\n")))
    assert parse_addresses(format_addresses(numbers)).equals(numbers)


def seeds():
    day = traffic.browsing(flows=2) + traffic.scan("2001:db8::1", "2001:db8::2", ports=1)
    texts = [render(day) for name, render in renderers.RENDERERS.items() if name != "capture"] + [tables.kdd(3)]
    frames = renderers.frames(day[-1:]) + renderers.frames(traffic.guessing(sessions=1))[:3]
    wrapped = [(at, packets.ethernet(packets.vxlan(frame, 7))) for at, frame in frames]
    captures = [write(some) for some in (frames, wrapped) for write in (packets.pcap, packets.pcapng)]
    if data := os.environ.get("FLOWWARDEN_DATA"):
        captures += [path.read_bytes()[:700] for path in Path(data).glob("captures/link*/*")]
    return {
        "capture": captures,
        "delimited": [text for text in texts if not text.startswith(b"{")],
        "json": [text for text in texts if text.startswith(b"{")],
        "addresses": [b"10.0.0.1\n::ffff:1.2.3.4\n[2001:db8::1]\nfe80::1%eth0\n1:2:3:4:5:6:7:8"],
    }[TARGET]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    corpus = Path(tempfile.mkdtemp())
    for number, seed in enumerate(seeds()):
        (corpus / str(number)).write_bytes(seed)
    read = {"capture": read_capture, "addresses": read_addresses}.get(TARGET, read_text)
    read(seeds()[0])
    limits = [f"-max_total_time={SECONDS}", "-timeout=30", "-max_len=4096", f"-artifact_prefix={corpus}/"]
    list(map(branch_for, range(512)))
    atheris.Setup([sys.argv[0], str(corpus), *limits], read)
    atheris.Fuzz()
