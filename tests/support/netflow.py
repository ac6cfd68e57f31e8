"""Feeding exporters' packets to a collector on loopback."""

import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def collector(nfcapd, folder):
    """Gives the port on which it listens."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    process = subprocess.Popen([nfcapd, "-b", "127.0.0.1", "-p", str(port), "-w", folder], stderr=subprocess.DEVNULL)
    try:
        deadline_s = time.monotonic() + 20
        while f"0100007F:{port:04X}" not in Path("/proc/net/udp").read_text():
            assert time.monotonic() < deadline_s, "nfcapd does not listen"
            time.sleep(0.02)
        yield port
        time.sleep(1)
    finally:
        process.terminate()
        process.wait(20)


def collect(nfcapd, tshark, captures, folder):
    with collector(nfcapd, folder) as port, socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        for path in captures:
            shown = subprocess.run([tshark, "-r", path, "-Tfields", "-eudp.payload"], capture_output=True, text=True)
            for payload in shown.stdout.split():
                sender.sendto(bytes.fromhex(payload), ("127.0.0.1", port))
