"""An activity is the signals of one finding, merged. Numbers are merged in bulk, and the rest when someone asks."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from flowwarden.detection.signals import HANDSHAKE_TIMES, SAMPLE_FLOWS, SAMPLE_OUTCOMES, TIMELINE_STEPS
from flowwarden.detection.windows import SPANS_S
from flowwarden.model import wording
from flowwarden.model.addresses import to_text
from flowwarden.model.evidence import Evidence, Measurement, SampleFlow
from flowwarden.model.finding import iso_time, moment_of
from flowwarden.model.flow import protocol_name

Row = dict[str, Any]


@dataclass(frozen=True)
class Activity:
    """Subscripts give the merged columns, the detector's own among them."""

    merged: Row
    _signals: "Iterator[Row]"

    def __getitem__(self, name: str) -> Any:
        return self.merged[name]

    @cached_property
    def signals(self) -> list[Row]:
        """In order of time."""
        return list(self._signals)

    @property
    def source(self) -> str:
        return self["source"] or wording.counted(self["source_count"], "source")

    @property
    def target(self) -> str:
        return self["target"] or wording.counted(self["target_count"], "host")

    @property
    def service(self) -> str:
        name = protocol_name(self["protocol"])
        return f"{name} port {self['port']}" if self["port"] else name

    @property
    def lasted(self) -> str:
        return wording.duration((self["end_us"] - self["first_us"]) / 1e6)

    def against_limits(self, unit: str) -> dict[str, Measurement]:
        return {
            f"{unit} in one {span}": {"value": self[f"peak_{span}"], "threshold": limit}
            for span in SPANS_S
            if (limit := self.merged.get(f"limit_{span}"))
        }

    def union(self, name: str) -> list[Any]:
        """Of a column of lists, in rising order."""
        return sorted({value for signal in self.signals for value in signal[name] or ()})

    def growth(self, values: str, counts: str) -> list[int]:
        """How many of a list's values were new in each step of the timeline. `counts` has that for each signal."""
        seen: set[int] = set()
        new: list[list[int]] = []
        for signal in self.signals:
            in_order = iter(signal[values])
            new.append([len(set(islice(in_order, count)) - seen) for count in signal[counts]])
            seen.update(signal[values])
        return self._over_the_whole(new)

    def _over_the_whole(self, counts: list[list[int]]) -> list[int]:
        """Each signal's counts in its own steps, moved to the steps of the whole."""
        if len(counts) == 1:
            return counts[0]
        whole, span_us = [0] * TIMELINE_STEPS, self["last_us"] - self["first_us"] + 1
        for signal, own in zip(self.signals, counts, strict=True):
            step_us = (signal["last_us"] - signal["first_us"]) / TIMELINE_STEPS
            for place, count in enumerate(own):
                middle_us = signal["first_us"] - self["first_us"] + (place + 0.5) * step_us
                whole[int(middle_us * TIMELINE_STEPS / span_us)] += count
        return whole

    def usual_evidence(self) -> Evidence:
        times_us = sorted(time_us for signal in self.signals for time_us in signal["handshakes_us"] if time_us)
        times_s = [time_us / 1e6 for time_us in times_us[-HANDSHAKE_TIMES:]]
        evidence: Evidence = {
            "direction": self["direction"],
            "strength": self["strength"],
            "measured": {},
            "sources": self["source_count"],
            "targets": self["target_count"],
            "ports": self["port_count"],
            "handshakes": self["handshakes"],
            "last_handshake": iso_time(moment_of(max(times_us, default=None))),
            "grounds": [{"bar": "a handshake", "times_s": times_s, "needed": 1, "within_s": 0}] if times_s else [],
            "attack": self["technique"],
            "sample_flows": list(islice(self._sample_flows(), SAMPLE_FLOWS)),
            "timeline": self._over_the_whole([signal["timeline"] for signal in self.signals]),
        }
        if self["resource"]:
            evidence["resource"] = {name: value for name, value in json.loads(self["resource"]).items() if value}
        return evidence

    def _sample_flows(self) -> Iterator[SampleFlow]:
        for signal in self.signals:
            for at in range(signal["sample_count"]):
                yield {
                    "start": iso_time(moment_of(signal["sample_start_us"][at])) or "",
                    "src_ip": to_text(signal["sample_src_ip"][at]),
                    "src_port": signal["sample_src_port"][at],
                    "dst_ip": to_text(signal["sample_dst_ip"][at]),
                    "dst_port": signal["sample_dst_port"][at],
                    "protocol": signal["sample_protocol"][at],
                    "outcome": SAMPLE_OUTCOMES[signal["sample_outcome"][at]],
                }
