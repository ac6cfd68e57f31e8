"""Feeding exporters' packets to a collector on loopback."""

import socket
import subprocess
import time


def collect(nfcapd, tshark, captures, folder):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    collector = subprocess.Popen([nfcapd, "-b", "127.0.0.1", "-p", str(port), "-w", folder], stderr=subprocess.DEVNULL)
    try:
        payloads = [
            line
            for path in captures
            for line in subprocess.run(
                [tshark, "-r", path, "-Tfields", "-eudp.payload"], capture_output=True, text=True
            ).stdout.split()
        ]
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            for payload in payloads:
                sender.sendto(bytes.fromhex(payload), ("127.0.0.1", port))
        time.sleep(1)
    finally:
        collector.terminate()
        collector.wait(20)
