"""One HTTP POST for each finding."""

import json
import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from flowwarden.errors import FlowwardenError
from flowwarden.outputs.destinations.destination import Destination, RateLimitedError
from flowwarden.outputs.ocsf import as_ocsf

if TYPE_CHECKING:
    from flowwarden.state.findings import Alert

_TIMEOUT_S = 10
# Bad request, conflict, too large and unprocessable are about one alert. Any other failure is the destination's.
_REFUSALS_OF_CONTENT = (400, 409, 413, 422)
_URL = re.compile(r"https?://[\w.\[\]:-]+([/?][!-~]*)?", re.ASCII)


@dataclass(frozen=True, kw_only=True)
class Webhook(Destination):
    kind = "webhook"

    # Where to post. The URL counts as a secret.
    url: str | None = field(default=None, repr=False)
    # Or the environment variable that holds it.
    url_env: str | None = None
    # The environment variable that holds a bearer token.
    token_env: str | None = None
    # The body: the finding, an OCSF event, or a Slack message.
    format: Literal["json", "ocsf", "slack"] = "json"

    def prepare(self) -> None:
        if not _URL.fullmatch(self._url()):
            raise FlowwardenError(f"outputs.{self.label}: url, or the variable in url_env, must be a plain http(s) URL")
        if self.token_env and not re.fullmatch("[!-~]+", os.environ.get(self.token_env, "")):
            raise FlowwardenError(f"outputs.{self.label}: set {self.token_env} to the token")

    def _url(self) -> str:
        return (self.url or os.environ.get(self.url_env or "", "")).strip()

    def send(self, batch: Sequence["Alert"]) -> dict[int, str]:
        import http.client
        import urllib.request as web

        (alert,) = batch
        headers = {
            "Content-Type": "application/json",
            "User-Agent": "flowwarden",
            "Idempotency-Key": f"{alert.finding.id}-{alert.finding.severity}",
            **({"Authorization": f"Bearer {os.environ[self.token_env]}"} if self.token_env else {}),
        }
        # With no handler for redirects: following one would turn the POST into a GET, and lose the finding.
        opener = web.OpenerDirector()
        for handler in (web.ProxyHandler(), web.HTTPHandler(), web.HTTPSHandler()):
            opener.add_handler(handler)
        try:
            request = web.Request(self._url(), json.dumps(self._body(alert)).encode(), headers)
            with opener.open(request, timeout=_TIMEOUT_S) as reply:
                status, reply_headers = reply.status, reply.headers
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            raise OSError(getattr(cause, "strerror", None) or type(cause).__name__) from None
        if 200 <= status < 300:
            return {}
        if status in _REFUSALS_OF_CONTENT:
            return {0: f"HTTP {status}"}
        if status == http.HTTPStatus.TOO_MANY_REQUESTS or "Retry-After" in reply_headers:
            wait_s = _wait_s(reply_headers.get("Retry-After", ""), reply_headers.get("Date", ""))
            raise RateLimitedError(f"HTTP {status}", wait_s)
        raise OSError(f"HTTP {status}")

    def _body(self, alert: "Alert") -> dict[str, Any]:
        finding = alert.finding
        if self.format == "slack":
            text = f"[{finding.severity}] {finding.title}: {finding.summary} ({finding.id})"
            # Slack reads <...> as links and mentions.
            return {"text": text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"), "mrkdwn": False}
        return as_ocsf(finding, alert.updated_s, alert.is_new) if self.format == "ocsf" else finding.to_json()


def _wait_s(retry_after: str, date: str) -> float:
    """Seconds, or a date. That is counted from the reply's own, since the receiver's clock may differ from ours."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after.strip()):
        return float(retry_after)
    until_s = _time_s(retry_after)
    return until_s - (_time_s(date) or time.time()) if until_s else 0


def _time_s(date: str) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    try:
        parts = parsedate_tz(date)
        return mktime_tz(parts) if parts else None
    except (ValueError, OverflowError):
        return None
