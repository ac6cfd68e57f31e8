"""Health over HTTP: /health as JSON, and /metrics for Prometheus."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any

from flowwarden.errors import FlowwardenError, cause_of

# A field of the health: the metric's name, its type, and the label of a field that has several values.
_METRICS = {
    "healthy": ("healthy", "gauge", ""),
    "lag_s": ("lag_seconds", "gauge", ""),
    "contacts": ("contacts", "gauge", ""),
    "packets": ("packets_total", "counter", ""),
    "records": ("records_total", "counter", ""),
    "flows": ("flows_total", "counter", ""),
    "dropped_packets": ("dropped_packets_total", "counter", ""),
    "skipped": ("skipped_total", "counter", "reason"),
    "bad_rows": ("bad_rows_total", "counter", "reason"),
    "findings": ("findings", "gauge", "severity"),
    "blocks": ("blocks", "gauge", "status"),
    "outbox": ("outbox_waiting", "gauge", "destination"),
}


def as_metrics(health: dict[str, Any]) -> str:
    lines = []
    for field, (name, kind, label) in _METRICS.items():
        if field not in health:
            continue
        lines.append(f"# TYPE flowwarden_{name} {kind}")
        values = (
            {f'{{{label}="{_escaped(key)}"}}': value for key, value in health[field].items()}
            if label
            else {"": health[field]}
        )
        lines += [
            f"flowwarden_{name}{labels} {_number(value)}" for labels, value in values.items() if value is not None
        ]
    return "\n".join(lines) + "\n"


def _number(value: float) -> float:
    return int(value) if isinstance(value, bool) else value


def _escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")


def _answer(path: str, current: Callable[[], dict[str, Any]]) -> tuple[int, str, str]:
    """The status, content type and body."""
    if path not in ("/health", "/metrics"):
        return 404, "text/plain", "There are /health and /metrics."
    try:
        health = current()
    except (FlowwardenError, OSError) as error:
        health = {"healthy": False, "problems": [f"the state cannot be read: {cause_of(error)}"]}
    if path == "/metrics":
        return 200, "text/plain; version=0.0.4", as_metrics(health)
    return 200 if health["healthy"] else 503, "application/json", json.dumps(health)


@contextmanager
def serving_health(place: str, current: Callable[[], dict[str, Any]]) -> Iterator[None]:
    """`place` is a port on loopback, or HOST:PORT."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            status, kind, body = _answer(self.path.partition("?")[0], current)
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *details: Any) -> None:
            pass

    host, _, port = place.rpartition(":")
    try:
        server = ThreadingHTTPServer((host or "127.0.0.1", int(port)), Handler)
    except (OSError, ValueError, OverflowError) as error:
        raise FlowwardenError(
            f"--metrics {place}: {getattr(error, 'strerror', 'write it as PORT or HOST:PORT')}"
        ) from None
    Thread(target=server.serve_forever, daemon=True).start()
    with server:
        try:
            yield
        finally:
            server.shutdown()
