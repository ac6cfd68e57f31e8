"""A file that grows by a line for each finding, for a log shipper to pick up."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from flowwarden.outputs.destinations.destination import Destination
from flowwarden.outputs.ocsf import as_ocsf

if TYPE_CHECKING:
    from flowwarden.state.findings import Alert


@dataclass(frozen=True, kw_only=True)
class File(Destination):
    kind = "file"
    batch_size = 1000

    # It is opened anew for each batch, so it can be rotated.
    path: str
    # json or ocsf.
    format: Literal["json", "ocsf"] = "ocsf"

    def send(self, batch: Sequence["Alert"]) -> dict[int, str]:
        events = [
            as_ocsf(alert.finding, alert.updated_s, alert.is_new) if self.format == "ocsf" else alert.finding.to_json()
            for alert in batch
        ]
        lines = "".join(json.dumps(event) + "\n" for event in events).encode()
        with Path(self.path).open("ab", buffering=0) as file:
            size = file.tell()
            if file.write(lines) != len(lines):
                file.truncate(size)  # half a line would spoil the next one
                raise OSError("the disk is full")
            os.fsync(file.fileno())
        return {}
