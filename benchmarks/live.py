"""`watch` on a replayed capture, under a flood of sources, and how soon it reports. Needs root, for namespaces."""

import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from benchmarks import captures
from benchmarks.common import FLOWWARDEN, PEERS, peer_python, print_header, print_row, run_sections
from flowwarden.model.ingest_stats import DROPPED
from tests.support.namespaces import GUESSER, SERVER, made_network
from tests.support.processes import eventually, note, running, stored

PACKETS, FLOWS, SCANNER = 10_000_000, 20_000_000, "203.0.113.7"
SESSIONS_TO_BLOCK = 120


def replay():
    path = captures.real_traffic(PACKETS // 5)
    print_header("Sensor", "Offered, packets/s", "Packets sent", "Packets lost")
    with made_network(shutil.which("ip")) as network:
        for host, device in [("client", "uplink"), ("server", "outer")]:
            network.run(host, "ip", "link", "set", device, "mtu", "65535")

        def send(*pace):
            text = network.run(
                "client", "tcpreplay", "-K", *pace, "--loop", 5, "--unique-ip", "-i", "uplink", path
            ).stdout
            return float(re.search(r"([\d.]+) pps", text)[1]), int(re.search(r"Successful packets:\s+(\d+)", text)[1])

        for pace in (["--pps", 500_000], ["--topspeed"]):
            with tempfile.TemporaryDirectory() as state:
                watch = network.inside("server", *FLOWWARDEN, "watch", "iface:outer", "--state", state)
                with running(*watch, until="Watching", stdout=subprocess.DEVNULL) as process:
                    rate, sent = send(*pace)
                    time.sleep(2)
                    process.terminate()
                    process.communicate()
                counts = note(state, "counts")
            dropped = counts["skipped"].get(DROPPED, 0)
            assert counts["packets"] + dropped >= sent
            print_row("flowwarden", f"{rate:,.0f}", f"{sent:,}", f"{dropped:,}")
        peer = network.inside("server", peer_python("nfstream"), PEERS / "nfstream_live.py", "outer")
        with running(*peer, until="Watching", stdout=subprocess.PIPE) as process:
            time.sleep(3)
            rate, sent = send("--pps", 500_000)
            time.sleep(30)
            process.send_signal(signal.SIGUSR1)
            print_row("NFStream", f"{rate:,.0f}", f"{sent:,}", f"{sent - int(process.stdout.readline()):,}")


def delay():
    with made_network(shutil.which("ip")) as network, tempfile.TemporaryDirectory() as state:
        arguments = ["watch", "iface:outer", "--state", state, "--local", SERVER, "--enforce", "nftables"]
        watch = network.inside("server", *FLOWWARDEN, *arguments)
        with running(*network.serve(), until="ready"), running(*watch, until="Watching", stdout=subprocess.DEVNULL):
            network.connect(GUESSER, times=SESSIONS_TO_BLOCK)
            begin = time.perf_counter()
            eventually(lambda: GUESSER in network.run("server", "nft", "list", "ruleset").stdout)
            print(f"\nFrom the last session to the block in the kernel: {time.perf_counter() - begin:.1f} s")


def random_sources():
    """Refused probes, 2,000 a second, with one scanner's 60 ports spread evenly among them."""
    chance, count, peaks = np.random.default_rng(0), FLOWS // 60, []
    with tempfile.TemporaryDirectory() as state:
        arguments = [*FLOWWARDEN, "watch", "-", "--state", state]
        with running(*arguments, until="Watching", stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
            begin = time.perf_counter()
            for step in range(60):
                octets = [
                    pl.lit(pl.Series(chance.integers(low, high, count))) for low, high in [(11, 100), *[(0, 256)] * 3]
                ]
                is_scan = pl.int_range(count) == 0
                flows = pl.select(
                    (1_767_225_600 + (step * count + pl.int_range(count)) / 2000).alias("ts"),
                    pl.when(is_scan)
                    .then(pl.lit(SCANNER))
                    .otherwise(pl.concat_str(octets, separator="."))
                    .alias("id.orig_h"),
                    pl.lit(40000).alias("id.orig_p"),
                    pl.lit("10.0.0.5").alias("id.resp_h"),
                    pl.when(is_scan).then(1000 + step).otherwise(443).alias("id.resp_p"),
                    proto=pl.lit("tcp"),
                    conn_state=pl.lit("S0"),
                )
                process.stdin.write(flows.write_csv(separator="\t", include_header=step == 0))
                peaks.append(psutil.Process(process.pid).memory_info().rss / 2**20)
            highest_mb = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024
            process.communicate()
        found = [finding.summary for finding in stored(state) if finding.source == SCANNER]
        contacts = note(state, "sensor")["contacts"]
    quarters = ", ".join(f"{max(quarter):,.0f}" for quarter in np.array_split(peaks, 4))
    print(
        f"\n{FLOWS:,} flows in {time.perf_counter() - begin:.0f} s; MB in each quarter: {quarters}; peak {highest_mb:,.0f}"
    )
    print(f"{contacts:,} contacts stored. The scan: {found}")


if __name__ == "__main__":
    run_sections(replay, delay, random_sources)
