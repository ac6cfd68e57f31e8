"""A made-up day on a small network, as a Zeek log. Outside addresses are from the documentation ranges."""

import random
from collections.abc import Iterator
from typing import NamedTuple

PLANTED = "two scans, a sweep, password guessing, a flood and a beacon"
_MIDNIGHT_S, _HOUR_S, _DAY_S = 1_767_225_600, 3600, 86400
_WEB, _BASTION, _DATABASE, _RESOLVER, _INFECTED = (
    "10.0.1.10",
    "10.0.1.20",
    "10.0.2.5",
    "10.0.0.2",
    "10.0.3.17",
)
_WORKERS = [f"10.0.3.{host}" for host in range(11, 19)]
_FIELDS = (
    "ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto duration orig_bytes resp_bytes conn_state history "
    "orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes"
).split()
_HISTORIES = {"SF": "ShADadFf", "REJ": "Sr", "S0": "S"}


class _Connection(NamedTuple):
    time_s: float
    source: str
    target: str
    port: int
    sent_bytes: int = 0
    received_bytes: int = 0
    state: str = "SF"
    protocol: str = "tcp"


def synthetic_log(seed: int = 0) -> str:
    chance = random.Random(seed)
    connections = sorted([*_normal(chance), *_planted(chance)])
    header = [
        "#separator \\x09",
        "#path\tconn",
        "#note\tsynthetic: made up by flowwarden demo",
        "\t".join(["#fields", *_FIELDS]),
    ]
    return "\n".join(header + [_line(number, one, chance) for number, one in enumerate(connections)]) + "\n"


def _normal(chance: random.Random) -> Iterator[_Connection]:
    def size(typical_bytes: int) -> int:
        return int(typical_bytes * chance.lognormvariate(0, 1))

    for _ in range(2500):
        time_s, worker = chance.uniform(0, _DAY_S), chance.choice(_WORKERS)
        yield _Connection(time_s, f"198.51.100.{chance.randint(1, 200)}", _WEB, 443, size(1500), size(40_000))
        yield _Connection(time_s + 0.02, _WEB, _DATABASE, 5432, size(600), size(3000))
        if chance.random() < 0.4:
            yield _Connection(time_s + 1, worker, _RESOLVER, 53, 40, 90, protocol="udp")
            yield _Connection(time_s + 1.1, worker, f"192.0.2.{chance.randint(1, 40)}", 443, size(2000), size(60_000))
    for worker in _WORKERS:
        yield from (
            _Connection(time_s, worker, "192.0.2.123", 123, 48, 48, protocol="udp") for time_s in range(0, _DAY_S, 1024)
        )
    for hour in (9, 11, 15):
        yield _Connection(hour * _HOUR_S, "198.51.100.240", _BASTION, 22, size(60_000), size(400_000))


def _planted(chance: random.Random) -> Iterator[_Connection]:
    for number, port in enumerate(chance.sample(range(1024, 10_000), 300)):
        yield _Connection(2 * _HOUR_S + number * 0.2, "203.0.113.5", _WEB, port, state="REJ")
    for port in chance.sample(range(1024, 65_000), 40):
        yield _Connection(chance.uniform(0, _DAY_S), "203.0.113.77", _BASTION, port, state="S0")
    for number in range(240):
        yield _Connection(4 * _HOUR_S + number * 20 + chance.uniform(0, 9), "203.0.113.50", _BASTION, 22, 1200, 1700)
    for _ in range(2500):
        yield _Connection(13 * _HOUR_S + chance.uniform(0, 50), "203.0.113.99", _WEB, 443, state="S0")
    for host in range(1, 120):
        yield _Connection(19 * _HOUR_S + host, _INFECTED, f"10.0.4.{host}", 445, state="S0")
    time_s = 16.0 * _HOUR_S
    while (time_s := time_s + chance.uniform(100, 140)) < _DAY_S:
        yield _Connection(time_s, _INFECTED, "203.0.113.200", 4782, 310, 120)


def _line(number: int, one: _Connection, chance: random.Random) -> str:
    is_udp, is_whole = one.protocol == "udp", one.state == "SF"
    sent, received = (1 if is_udp else 5 + size_bytes // 1400 for size_bytes in (one.sent_bytes, one.received_bytes))
    if not is_whole:
        sent, received = 1, int(one.state == "REJ")
    header_bytes = 28 if is_udp else 52 if is_whole else 40
    cells = [
        f"{_MIDNIGHT_S + one.time_s:.6f}", f"C{number}", one.source, chance.randint(32768, 60999), one.target, one.port,
        one.protocol, f"{chance.uniform(0.05, 3) if is_whole else 0:.6f}", one.sent_bytes, one.received_bytes, one.state,
        "Dd" if is_udp else _HISTORIES[one.state], sent, one.sent_bytes + sent * header_bytes,
        received, one.received_bytes + received * header_bytes,
    ]  # fmt: skip
    return "\t".join(map(str, cells))
