"""What a baseline changes in the other findings: it lowers what has always been there, and raises a timer to a new peer."""

from dataclasses import dataclass

import polars as pl

from flowwarden.detection.baseline.departure import Departure
from flowwarden.detection.baseline.hours import OddHours
from flowwarden.detection.baseline.model import Baseline
from flowwarden.detection.baseline.ports import NewDestinations, NewServices
from flowwarden.detection.baseline.usage import first_networks
from flowwarden.detection.rules.beacon import Beacon
from flowwarden.detection.view import View
from flowwarden.model.addresses import network_of
from flowwarden.model.contact import MINUTE_US
from flowwarden.model.finding import LOW

# A new peer says something only about a host that meets few: in a day of the training, and in the two days now.
_FEW_NEW_NETWORKS = 6
_PARTIES = {"kind": pl.String, "source": pl.String, "target": pl.String, "port": pl.UInt16}


@dataclass(frozen=True)
class Weighing:
    baseline: Baseline
    # Contacts before this minute are what it was learned from.
    since_minute: int = 0

    def rules(self, number: int) -> list[Departure]:
        return [rule(self.baseline, number, self.since_minute) for rule in (NewServices, NewDestinations, OddHours)]

    def with_new_peers(self, signals: dict[str, pl.DataFrame], view: View) -> dict[str, pl.DataFrame]:
        """Sets `is_new_peer` on the beacons among the signals, which are by rule."""
        if (beacons := signals.get(Beacon.name)) is None or beacons.is_empty():
            return signals
        theirs = view.where(view.is_among(beacons["src_host"].to_numpy()) & (view.contacts.minute >= self.since_minute))
        steady = self.baseline.frames["hosts"].filter(pl.col("new_networks") <= _FEW_NEW_NETWORKS)
        met = first_networks(theirs.named()).join(steady, on="host", how="semi")
        new = met.join(self.baseline.frames["networks"], on=["host", "network"], how="anti")
        telling = new.filter(pl.len().over("host") <= _FEW_NEW_NETWORKS).select(
            src_ip="host", network="network", is_new_peer=True
        )
        marked = beacons.drop("is_new_peer", strict=False).with_columns(network=network_of(pl.col("dst_ip")))
        return signals | {Beacon.name: marked.join(telling, on=["src_ip", "network"], how="left").drop("network")}

    def reweighed(self, activities: pl.DataFrame) -> pl.DataFrame:
        familiar = pl.DataFrame(self.baseline.familiar, _PARTIES, orient="row").unique().with_columns(is_familiar=True)
        is_familiar = pl.col("is_familiar") & (pl.col("end_us") >= self.since_minute * MINUTE_US)
        is_new = (
            pl.col("is_new_peer") & (pl.col("level") == LOW) if "is_new_peer" in activities.columns else pl.lit(False)
        )
        step = pl.when(is_familiar).then(-1).when(is_new).then(1).otherwise(0)
        reason = (
            pl.when(is_familiar)
            .then(pl.lit("It was there throughout the baseline."))
            .when(is_new)
            .then(pl.lit("The peer is new to this host."))
            .otherwise("baseline")
        )
        known = activities.join(familiar, on=list(_PARTIES), how="left", nulls_equal=True)
        return known.with_columns(level=(pl.col("level") + step).clip(LOW), baseline=reason).drop("is_familiar")
