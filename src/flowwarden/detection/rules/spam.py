"""One of our hosts, which takes no mail itself, delivers mail to many outside servers."""

from dataclasses import dataclass

import polars as pl

from flowwarden.context.services import SMTP
from flowwarden.detection.activity import Activity
from flowwarden.detection.detector import Detector
from flowwarden.detection.rule import Surveyed, Technique
from flowwarden.detection.signals import signals_of
from flowwarden.detection.view import By, View
from flowwarden.detection.windows import Distinct, Limits, over_limits
from flowwarden.model.evidence import Evidence
from flowwarden.model.finding import MEDIUM
from flowwarden.model.flow import TCP

_TECHNIQUE = Technique("T1496", "Resource Hijacking")
# A host that takes mail from this many is a mail server.
_MIN_MAIL_SENDERS = 3


@dataclass(frozen=True)
class Spam(Detector):
    name, kind = "spam", "flood"

    # Outside servers that one host delivers to. An application uses one relay, with a handful of addresses.
    mail_servers: Limits = Limits(hour=20, day=50)

    def judge(self, view: View) -> pl.DataFrame:
        c = view.contacts
        delivers = (c.dst_port == SMTP) & (c.protocol == TCP) & c.is_outbound & (c.connections > 0)
        return signals_of(
            over_limits(view, By.SUBJECT_ALONE, Distinct(By.PEER), self.mail_servers, delivers), ["src_ip"]
        )

    def survey(self, view: View) -> pl.DataFrame:
        mail = view.where(view.contacts.dst_port == SMTP)
        return mail.where(mail.contacts.dst_local & mail.contacts.was_served).pairs()

    def in_context(self, signals: pl.DataFrame, surveyed: Surveyed) -> pl.DataFrame:
        senders = surveyed.both.unique().group_by(src_scope="dst_scope", src_ip="dst_ip").len()
        servers = senders.filter(pl.col("len") >= _MIN_MAIL_SENDERS)
        return signals.join(servers, on=["src_scope", "src_ip"], how="anti", nulls_equal=True)

    def conclude(self, activities: pl.DataFrame) -> pl.DataFrame:
        return activities.with_columns(level=MEDIUM, technique=_TECHNIQUE.expression())

    def summary(self, activity: Activity) -> str:
        tried = f"{activity.source} tried to deliver mail to {activity.target} in {activity.lasted}"
        return f"{tried}, though it takes none: it may be sending spam."

    def evidence(self, activity: Activity) -> Evidence:
        return {"measured": activity.against_limits("mail servers")}
