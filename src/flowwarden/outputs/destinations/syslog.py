"""RFC 5424 messages, each holding a finding as JSON."""

import json
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from flowwarden.findings.finding import iso_wall_time
from flowwarden.outputs.destinations.destination import Destination

if TYPE_CHECKING:
    from flowwarden.state.findings import News

_DAEMON_FACILITY, _NOTICE = 3, 5
_TIMEOUT_S = 10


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

    def send(self, batch: Sequence["News"]) -> dict[int, str]:
        with self._connect() as connection:
            for message in map(_message, batch):
                # A stream needs framing, which RFC 6587 does by counting octets.
                is_stream = connection.type == socket.SOCK_STREAM
                connection.sendall(b"%d %b" % (len(message), message) if is_stream else message)
        return {}

    def _connect(self) -> socket.socket:
        if self.host.startswith("/"):
            family, address = socket.AF_UNIX, self.host
        elif self.transport == "tcp":
            return socket.create_connection((self.host, self.port), _TIMEOUT_S)
        else:
            family, _, _, _, address = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_DGRAM)[0]  # type: ignore[assignment]
        connection = socket.socket(family, socket.SOCK_DGRAM)
        connection.settimeout(_TIMEOUT_S)
        connection.connect(address)
        return connection


def _message(news: "News") -> bytes:
    """The evidence is left out, to stay within the 2,048 bytes that every receiver should take."""
    finding = news.finding
    fields = {name: value for name, value in finding.to_json().items() if name != "evidence"}
    priority = _DAEMON_FACILITY * 8 + _NOTICE - finding.severity.level
    head = f"<{priority}>1 {iso_wall_time(news.updated_s)} {socket.gethostname()} flowwarden - {finding.kind} -"
    return f"{head} {json.dumps(fields)}".encode()
