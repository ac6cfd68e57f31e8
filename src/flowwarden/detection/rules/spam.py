"""One of our hosts, which takes no mail itself, delivers mail to many outside servers."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from flowwarden.context.services import SMTP
from flowwarden.detection.detector import Detector
from flowwarden.detection.incidents import Distinct, Limits, describe, over_limits
from flowwarden.model.finding import Finding, Severity
from flowwarden.model.flow import TCP


@dataclass(frozen=True)
class Spam(Detector):
    name = "spam"

    # Outside servers that one host delivers to. An application uses one relay, with a handful of addresses.
    mail_servers: Limits = Limits(hour=20, day=50)

    def judge(self, contacts: pl.DataFrame) -> Iterator[Finding]:
        mail = contacts.filter(
            "src_local",
            ~pl.col("dst_local"),
            ~pl.col("serves_mail"),
            pl.col("connections") > 0,
            dst_port=SMTP,
            protocol=TCP,
        )
        for run in describe(over_limits(mail, ["src_ip"], Distinct("dst_ip"), self.mail_servers), ["src_ip"]):
            yield run.finding(
                "flood",
                Severity.MEDIUM,
                f"{run.source} tried to deliver mail to {run.target} in {run.lasted}, though it takes none: it may be sending spam.",
                ("T1496", "Resource Hijacking"),
                run.against_limits("mail servers"),
            )
