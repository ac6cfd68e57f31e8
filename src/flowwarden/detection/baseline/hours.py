"""An hour in which a host sent far more than in its busy ones, or did more of several things at once."""

from functools import partial
from typing import Literal

import numpy as np
import polars as pl

from flowwarden.detection.activity import Activity, Row
from flowwarden.detection.baseline.departure import Departure
from flowwarden.detection.baseline.model import departures_from_usual
from flowwarden.detection.baseline.usage import HOURLY, hour, hourly, merge_hours
from flowwarden.detection.episodes import Episodes
from flowwarden.detection.rule import Revisit, Surveyed, raised
from flowwarden.detection.rules.beacon import CALLING_HOME
from flowwarden.detection.rules.exfiltration import UPLOAD
from flowwarden.detection.signals import NO_SIGNALS, signals_of, stacked
from flowwarden.detection.view import By, View
from flowwarden.model import wording
from flowwarden.model.addresses import to_text
from flowwarden.model.evidence import Evidence
from flowwarden.model.finding import LOW

_FEATURES_SHOWN = 3
_is_upload = pl.col("is_upload")
# If a host mostly served in its odd hour, what it did is what its clients did.
_is_serving = ~_is_upload & (
    pl.col("connections_taken") - pl.col("usual_connections_taken")
    > (pl.col("connections_made") - pl.col("usual_connections_made")).clip(0)
)


class OddHours(Departure):
    departure = "odd hour"
    quiet_minutes = 180

    def survey(self, view: View) -> pl.DataFrame:
        return hourly(view.named().filter(self.is_later))

    def judge_targets(self, surveyed: Surveyed, revisit: Revisit) -> pl.DataFrame:
        if (hours := merge_hours(surveyed.today).join(self.hosts, on="host", maintain_order="left")).is_empty():
            return NO_SIGNALS
        hours = hours.with_columns(
            novelty=self.baseline.novelty.apply(departures_from_usual(hours)),
            is_upload=pl.col("sent_bytes") > pl.col("upload_threshold"),
        )
        if (odd := hours.filter(_is_upload | (pl.col("novelty") > self.baseline.novelty_threshold))).is_empty():
            return NO_SIGNALS
        odd = odd.with_columns(end=pl.when(_is_serving).then(pl.lit("dst")).otherwise(pl.lit("src")))
        if (rows := revisit(partial(_contacts_in, odd))).is_empty():
            return NO_SIGNALS
        ends: list[Literal["src", "dst"]] = ["src", "dst"]
        views = [View.of_named(surveyed.day, rows.filter(end=end), end) for end in ends]
        return stacked(
            [
                self._signals(view, case, odd)
                for view in views
                for case in (view.contacts.is_upload, ~view.contacts.is_upload)
            ]
        )

    def _signals(self, view: View, where: np.ndarray, odd_hours: pl.DataFrame) -> pl.DataFrame:
        if not len(spells := Episodes.of(view, By.SUBJECT_ALONE, where, self.quiet_minutes)):
            return NO_SIGNALS
        size = pl.when(_is_upload).then(pl.col("sent_bytes")).otherwise("novelty")
        figures = odd_hours.select("host", "hour", "is_upload", size=size, figures=pl.struct(pl.exclude("host", "end")))
        rows = (
            spells.frame("host", "hour", "sent_bytes")
            .with_columns(peer=view.addresses("dst")[spells.rows])
            .join(figures, on=["host", "hour"])
        )
        facts = rows.group_by("episode").agg(
            pl.col("host", "is_upload", "size", "figures").sort_by("size", "hour").last(),
            top_peer=pl.col("peer").filter(pl.col("sent_bytes") == pl.max("sent_bytes")).min(),
        )
        return signals_of(spells.with_facts(**facts.sort("episode").drop("episode").to_dict()), ["host", "is_upload"])

    def merged_facts(self) -> dict[str, pl.Expr]:
        return {name: pl.col(name).sort_by("size").last() for name in ("host", "is_upload", "figures", "top_peer")}

    def conclude(self, activities: pl.DataFrame) -> pl.DataFrame:
        figure = pl.col("figures").struct.field
        return activities.with_columns(
            level=raised(LOW, _is_upload),
            strength=pl.when(_is_upload)
            .then(figure("sent_bytes") / figure("upload_threshold"))
            .otherwise(figure("novelty") / self.baseline.novelty_threshold),
            technique=pl.when(_is_upload).then(UPLOAD.expression()).otherwise(CALLING_HOME.expression()),
            aim=pl.when(_is_upload).then(pl.lit("upload")).otherwise(pl.lit("novelty")),
        )

    def summary(self, activity: Activity) -> str:
        host, worst = to_text(activity["host"]), activity["figures"]
        if activity["is_upload"]:
            return (
                f"{host} sent {wording.size(worst['sent_bytes'])} in one hour, most of it at once to {to_text(activity['top_peer'])}; "
                f"its busy hours are about {wording.size(worst['upload_peak'])}."
            )
        usual, seen = _most_changed(worst)
        return f"{host} had an unusual hour: {', '.join(f'{seen[name]:,} {name} (usually {usual[name]:,})' for name in seen)}."

    def evidence(self, activity: Activity) -> Evidence:
        worst = activity["figures"]
        if activity["is_upload"]:
            return {
                "measured": {
                    "bytes sent in one hour": {
                        "value": worst["sent_bytes"],
                        "threshold": round(worst["upload_threshold"]),
                    }
                },
                "departure": "upload",
                "usual": {"bytes sent": round(worst["upload_peak"])},
                "seen": {"bytes sent": worst["sent_bytes"]},
            }
        usual, seen = _most_changed(worst)
        return {
            "measured": {
                "novelty score": {
                    "value": round(worst["novelty"], 1),
                    "threshold": round(self.baseline.novelty_threshold, 1),
                }
            },
            "departure": "novelty",
            "usual": {**usual},
            "seen": {**seen},
        }


def _most_changed(figures: Row) -> tuple[dict[str, int], dict[str, int]]:
    """The usual values and the seen ones."""
    names = sorted(HOURLY, key=lambda name: (figures[f"usual_{name}"] + 1) / (figures[name] + 1))[:_FEATURES_SHOWN]
    usual, seen = (
        {name.replace("_", " "): round(figures[prefix + name]) for name in names} for prefix in ("usual_", "")
    )
    return usual, seen


def _contacts_in(odd_hours: pl.DataFrame, view: View) -> pl.DataFrame:
    timed = view.where(np.isin(view.contacts.minute // 60, odd_hours["hour"])).named().with_columns(hour)
    hours = odd_hours.select("host", "hour", "is_upload", "end")
    return stacked(
        [
            timed.with_columns(host=f"{end}_ip").join(hours.filter(end=end), on=["host", "hour"])
            for end in ("src", "dst")
        ]
    )
