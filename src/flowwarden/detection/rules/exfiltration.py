"""One of our hosts sends an outside peer far more than it gets back."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from flowwarden.context.services import USUAL_PORTS
from flowwarden.detection.contacts import failed
from flowwarden.detection.detector import Detector
from flowwarden.detection.incidents import INCIDENT, Limits, combined, describe, numbered, over_limits
from flowwarden.model import wording
from flowwarden.model.finding import Finding, Severity
from flowwarden.model.flow import TCP

_KEYS = ["src_ip", "dst_ip", "dst_port"]
_sent = pl.col("sent_bytes")


@dataclass(frozen=True)
class Exfiltration(Detector):
    name = "exfiltration"

    # To one peer on a usual port. Backups and builds upload too, so this much is only `low`.
    sent_bytes: Limits = Limits(day=10**8)
    # This much is one step more severe.
    alarming_sent_bytes: int = 10**9
    # To one peer on an odd port.
    odd_port_sent_bytes: Limits = Limits(day=2 * 10**7)
    # Bytes sent for each byte received.
    ratio: float = 5.0

    def judge(self, contacts: pl.DataFrame) -> Iterator[Finding]:
        # What nobody receives is a flood, not a leak. TCP goes on only if it is received, even where no reply was logged.
        taken = (pl.col("flows") > failed) & ((pl.col("received_bytes") > 0) | (pl.col("protocol") == TCP))
        outbound, is_usual = (
            contacts.filter("src_local", ~pl.col("dst_local"), taken),
            pl.col("dst_port").is_in(USUAL_PORTS),
        )
        cases = [(is_usual, self.sent_bytes), (~is_usual, self.odd_port_sent_bytes)]
        rows = combined([over_limits(outbound.filter(case), _KEYS, _sent, limits) for case, limits in cases])
        if rows.is_empty():
            return
        rows = numbered(rows, _KEYS).filter((_sent.sum() >= self.ratio * pl.sum("received_bytes")).over(INCIDENT))
        for upload in describe(rows, _KEYS, shares_files=pl.all("shares_files")):
            measured = upload.against_limits("bytes sent")
            is_odd = upload["port"] not in USUAL_PORTS and not upload["shares_files"]
            is_large = max(entry["value"] for entry in measured.values()) >= self.alarming_sent_bytes
            yield upload.finding(
                "exfiltration",
                Severity.LOW.shifted(is_odd + is_large),
                f"{upload.source} sent {wording.size(upload['sent_bytes'])} to {wording.endpoint(upload.target, upload['port'])} "
                f"in {upload.lasted}, and got {wording.size(upload['received_bytes'])} back.",
                ("T1048", "Exfiltration Over Alternative Protocol"),
                measured,
                sent_bytes=upload["sent_bytes"],
                received_bytes=upload["received_bytes"],
            )
