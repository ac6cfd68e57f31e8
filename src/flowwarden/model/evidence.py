"""What a finding rests on. These are plain JSON values, and the manual's names."""

from typing import Literal, TypedDict

Direction = Literal["external", "inbound", "outbound", "internal"]


class Measurement(TypedDict):
    value: float
    threshold: float


class Attack(TypedDict):
    """A technique of MITRE ATT&CK."""

    id: str
    name: str


class SampleFlow(TypedDict):
    start: str
    src_ip: str
    src_port: int
    dst_ip: str
    dst_port: int
    protocol: int
    outcome: str | None


class StoredGrounds(TypedDict):
    """The fields of `Grounds`."""

    bar: str
    times_s: list[float]
    needed: int
    within_s: float


class Evidence(TypedDict, total=False):
    # Of every finding that has addresses and times.
    direction: Direction
    strength: float  # orders findings of one severity
    measured: dict[str, Measurement]
    sources: int
    targets: int
    ports: int
    handshakes: int
    last_handshake: str | None
    grounds: list[StoredGrounds]
    attack: Attack
    sample_flows: list[SampleFlow]
    timeline: list[int]
    resource: dict[str, str]
    # What raised or lowered it.
    raised_by_kinds_on_this_host: list[str]
    baseline: str
    # Scans and sweeps.
    open_ports: list[int]
    new_ports: list[int]
    new_hosts: list[int]
    # Guessing.
    possible_login: bool
    refused_logins: int
    logged_in_before: bool
    on_schedule: bool
    source_addresses: list[str]
    # Beacons.
    further_signs: list[str]
    period_s: float
    gaps_s: list[int]
    # Uploads.
    sent_bytes: int
    received_bytes: int
    # A baseline's departures.
    departure: str
    usual: dict[str, float | list[int]]
    seen: dict[str, float | list[int]]
    # A classifier's flags.
    family: str
    method: str
    answered: bool
    highest_score: float
    explanation: list[str]
    # The name of an address list. It comes last, since it hides the type of that name.
    list: str
