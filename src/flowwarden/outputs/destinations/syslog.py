"""Syslog messages, each holding a finding as JSON: RFC 5424 on the network, and as syslog(3) writes them locally."""

import errno
import json
import os
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from flowwarden.model.finding import Finding, iso_wall_time
from flowwarden.outputs.destinations.destination import Destination

if TYPE_CHECKING:
    from flowwarden.state.findings import Alert

_DAEMON_FACILITY, _NOTICE = 3, 5
_TIMEOUT_S, _ICMP_WAIT_S = 10, 0.1


@dataclass(frozen=True, kw_only=True)
class Syslog(Destination):
    kind = "syslog"
    batch_size = 100

    # A host name or address, or the path of a local socket.
    host: str = "/dev/log"
    # Not used with a local socket.
    port: int = 514
    # Over UDP, a message that is lost on the way is not noticed.
    transport: Literal["tcp", "udp"] = "udp"

    def __post_init__(self) -> None:
        if not 0 < self.port < 2**16:
            raise ValueError("port must be from 1 to 65535")

    def send(self, batch: Sequence["Alert"]) -> dict[int, str]:
        if self.host.startswith("/"):
            self._send_locally([_local_message(alert) for alert in batch])
        elif self.transport == "tcp":
            with socket.create_connection((self.host, self.port), _TIMEOUT_S) as connection:
                # A stream needs framing, which RFC 6587 does by counting octets.
                connection.sendall(b"".join(b"%d %b" % (len(one), one) for one in map(_network_message, batch)))
        else:
            self._send_by_udp([_network_message(alert) for alert in batch])
        return {}

    def _send_locally(self, messages: list[bytes]) -> None:
        """Like syslog(3), this turns to a stream if that is what the socket is, and then ends messages with a zero."""
        try:
            with _connected(socket.AF_UNIX, socket.SOCK_DGRAM, self.host) as connection:
                for message in messages:
                    connection.send(message)
        except OSError as error:
            if error.errno != errno.EPROTOTYPE:
                raise
            with _connected(socket.AF_UNIX, socket.SOCK_STREAM, self.host) as connection:
                connection.sendall(b"".join(message + b"\0" for message in messages))

    def _send_by_udp(self, messages: list[bytes]) -> None:
        family, kind, _, _, address = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_DGRAM)[0]
        with _connected(family, kind, address) as connection:
            for message in messages:
                connection.send(message)
            # If nothing listens there, the host's "port unreachable" comes as an error of the next call.
            connection.settimeout(_ICMP_WAIT_S)
            with suppress(TimeoutError):
                connection.recv(1)


@contextmanager
def _connected(family: int, kind: int, address: Any) -> Iterator[socket.socket]:
    with socket.socket(family, kind) as connection:
        connection.settimeout(_TIMEOUT_S)
        connection.connect(address)
        yield connection


def _network_message(alert: "Alert") -> bytes:
    finding = alert.finding
    head = (
        f"<{_priority(finding)}>1 {iso_wall_time(alert.updated_s)} {socket.gethostname()} flowwarden - {finding.kind} -"
    )
    return f"{head} {_body(finding)}".encode()


def _local_message(alert: "Alert") -> bytes:
    """journald and rsyslog's imuxsock parse neither RFC 5424 nor a host name."""
    # Such as "Sep  9 01:46:40": ctime's text without its weekday and year. It is English in every locale.
    stamp = time.ctime(alert.updated_s)[len("Sun ") : -len(" 2001")]
    return f"<{_priority(alert.finding)}>{stamp} flowwarden[{os.getpid()}]: {_body(alert.finding)}".encode()


def _priority(finding: Finding) -> int:
    return _DAEMON_FACILITY * 8 + _NOTICE - finding.severity.level


def _body(finding: Finding) -> str:
    """The evidence is left out, to stay within the 2,048 bytes that every receiver should take."""
    return json.dumps({name: value for name, value in finding.to_json().items() if name != "evidence"})
