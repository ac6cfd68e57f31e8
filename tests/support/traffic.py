"""Made-up connections, which every renderer in `renderers` can write."""

import math
import random
import time
from dataclasses import dataclass, replace
from itertools import count

from tests.support.packets import ACK, FIN, PSH, RST, SYN, TCP, UDP

NOON_S = 1_767_268_800
SERVER, CLIENT, OUTSIDER = "10.0.0.5", "10.0.0.9", "203.0.113.7"
_ports = count()


@dataclass(frozen=True)
class Connection:
    time_s: float
    src: str
    dst: str
    port: int
    state: str = "SF"  # as in Zeek: SF, REJ or S0
    sent: int = 0
    received: int = 0
    duration_s: float = 0.2
    protocol: int = TCP
    src_port: int = 0
    # Each side's payload comes in at least this many packets.
    turns: int = 1

    def __post_init__(self):
        if not self.src_port:
            object.__setattr__(self, "src_port", 33000 + next(_ports) % 27000)

    @property
    def packets(self):
        """(is from src, TCP flags, payload bytes, option bytes) for each packet."""
        pieces = [
            (out, PSH | ACK, min(most, size - done), 12)
            for out, size in [(True, self.sent), (False, self.received)]
            for most in [min(1400, max(math.ceil(size / self.turns), 1))]
            for done in range(0, size, most)
        ]
        if self.protocol == UDP:
            return [(out, 0, size, -12) for out, _, size, _ in pieces]
        if self.state != "SF":
            return [(True, SYN, 0, 4), (False, RST | ACK, 0, 0)][: 1 + (self.state == "REJ")]
        opening = [(True, SYN, 0, 20), (False, SYN | ACK, 0, 20), (True, ACK, 0, 12)]
        return [*opening, *pieces, (True, FIN | ACK, 0, 12), (False, FIN | ACK, 0, 12), (True, ACK, 0, 12)]

    def side(self, from_src):
        """Packets, IP bytes and flags in one direction."""
        packets = [packet for packet in self.packets if packet[0] == from_src]
        header = 60 if ":" in self.src else 40
        flags = 0
        for packet in packets:
            flags |= packet[1]
        return len(packets), sum(header + size + options for _, _, size, options in packets), flags

    @property
    def start_s(self):
        return NOON_S + self.time_s

    @property
    def end_s(self):
        return self.start_s + (self.duration_s if len(self.packets) > 1 else 0)


def browsing(seed=0, flows=200, hours=2):
    chance = random.Random(seed)
    return [
        Connection(
            chance.uniform(0, hours * 3600),
            *chance.choice(
                [(f"198.51.100.{chance.randint(1, 60)}", SERVER), (SERVER, f"192.0.2.{chance.randint(1, 9)}")]
            ),
            443,
            sent=chance.randint(300, 3000),
            received=chance.randint(2000, 20_000),
        )
        for _ in range(flows)
    ]


def scan(src=OUTSIDER, dst=SERVER, ports=60, gap_s=0.5, state="REJ"):
    return [Connection(100 + n * gap_s, src, dst, 1000 + 523 * n % 60000, state) for n in range(ports)]


def sweep(src=CLIENT, hosts=60, gap_s=0.5, port=445, network="10.0.7"):
    return [Connection(300 + n * gap_s, src, f"{network}.{n + 1}", port, "S0") for n in range(hosts)]


def guessing(src="203.0.113.8", dst=SERVER, sessions=40, gap_s=7, port=22, **shape):
    chance, shape = random.Random(sessions), {"sent": 1200, "received": 1700, **shape}
    return [Connection(600 + (n + chance.random()) * gap_s, src, dst, port, **shape) for n in range(sessions)]


def flood(src="203.0.113.9", dst=SERVER, attempts=1500):
    return [Connection(1200 + n * 30 / attempts, src, dst, 80, "S0") for n in range(attempts)]


def periodic(src=CLIENT, dst="203.0.113.50", port=443, period_s=120, jitter=0.2, calls=60, **more):
    chance, time_s, connections = random.Random(calls), 0, []
    for _ in range(calls):
        time_s += period_s * chance.uniform(1 - jitter, 1 + jitter)
        connections.append(Connection(time_s, src, dst, port, **{"sent": 300, "received": 200, **more}))
    return connections


def later(connections, seconds):
    return [replace(one, time_s=one.time_s + seconds) for one in connections]


def ending_now(connections, ago_s=0):
    """Only recent evidence blocks."""
    return later(connections, time.time() - ago_s - max(one.end_s for one in connections))


def eventful_day():
    return browsing() + scan() + sweep() + guessing() + flood()


EVENTFUL_FINDINGS = {
    ("port_scan", OUTSIDER),
    ("host_sweep", CLIENT),
    ("brute_force", "203.0.113.8"),
    ("flood", "203.0.113.9"),
}
