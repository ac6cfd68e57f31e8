"""One of our hosts sends an outside peer far more than it gets back."""

from dataclasses import dataclass

import polars as pl

from flowwarden.context.services import IS_USUAL_PORT, USUAL_PORTS
from flowwarden.detection.activity import Activity
from flowwarden.detection.detector import Detector
from flowwarden.detection.episodes import Episodes
from flowwarden.detection.rule import Technique, raised
from flowwarden.detection.signals import NO_SIGNALS, signals_of
from flowwarden.detection.view import By, View
from flowwarden.detection.windows import Limits, over_limits
from flowwarden.model import wording
from flowwarden.model.evidence import Evidence
from flowwarden.model.finding import LOW
from flowwarden.model.flow import TCP

UPLOAD = Technique("T1048", "Exfiltration Over Alternative Protocol")
_is_usual = pl.col("dst_port").is_in(USUAL_PORTS)


@dataclass(frozen=True)
class Exfiltration(Detector):
    name = kind = "exfiltration"

    # To one peer on a usual port. Backups and builds upload too, so this much is only `low`.
    sent_bytes: Limits = Limits(day=10**8)
    # This much is one step more severe.
    alarming_sent_bytes: int = 10**9
    # To one peer on an odd port.
    odd_port_sent_bytes: Limits = Limits(day=2 * 10**7)
    # Bytes sent for each byte received.
    ratio: float = 5.0

    def judge(self, view: View) -> pl.DataFrame:
        c = (view := view.where(view.contacts.is_outbound)).contacts
        if c.sent_bytes.sum(dtype=float) < min(self.sent_bytes.lowest, self.odd_port_sent_bytes.lowest):
            return NO_SIGNALS
        # What nobody receives is a flood, not a leak. TCP goes on only if it is received, even where no reply was logged.
        is_taken = ((c.flows > c.failed) | (c.flows == 0)) & ((c.received_bytes > 0) | (c.protocol == TCP))
        is_usual = IS_USUAL_PORT.take(c.dst_port)
        cases = [(self.sent_bytes, is_taken & is_usual), (self.odd_port_sent_bytes, is_taken & ~is_usual)]
        uploads = Episodes.joined([over_limits(view, By.SERVICE, c.sent_bytes, *case) for case in cases], By.SERVICE)
        uploads = uploads.keep(uploads.total(c.sent_bytes) >= self.ratio * uploads.total(c.received_bytes))
        uploads = uploads.with_facts(is_p2p=uploads.total(~c.is_p2p) == 0)
        return signals_of(uploads, ["src_ip", "dst_ip", "dst_port"])

    def merged_facts(self) -> dict[str, pl.Expr]:
        return {"is_p2p": pl.all("is_p2p")}

    def conclude(self, activities: pl.DataFrame) -> pl.DataFrame:
        is_large = pl.max_horizontal("^peak_.*$") >= self.alarming_sent_bytes
        return activities.with_columns(
            level=raised(LOW, ~_is_usual & ~pl.col("is_p2p"), is_large), technique=UPLOAD.expression()
        )

    def summary(self, activity: Activity) -> str:
        sent, received = wording.size(activity["sent_bytes"]), wording.size(activity["received_bytes"])
        peer = wording.endpoint(activity.target, activity["port"])
        return f"{activity.source} sent {sent} to {peer} in {activity.lasted}, and got {received} back."

    def evidence(self, activity: Activity) -> Evidence:
        return {
            "measured": activity.against_limits("bytes sent"),
            "sent_bytes": activity["sent_bytes"],
            "received_bytes": activity["received_bytes"],
        }
