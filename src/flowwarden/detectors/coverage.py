"""What a source cannot show, so that silence is not mistaken for safety."""

from collections.abc import Iterable

# A fact that a source may lack: the detectors that cannot work without it, and what is lost.
LIMITS: dict[str, tuple[tuple[str, ...], str]] = {
    "addresses": (
        ("port_scan", "host_sweep", "brute_force", "flood", "beacon", "exfiltration", "listed_address"),
        "rows without addresses and times can only be judged by a model (--model)",
    ),
    "ports": (("port_scan", "brute_force"), "without ports and protocol, scans and guessing cannot be seen"),
    "sizes": (("exfiltration",), "without sizes, uploads cannot be seen and only fast guessing is"),
    "some sizes": ((), "some flows are logged without sizes, so their uploads and what became of them cannot be seen"),
    "protocol": ((), "without the protocol, it is unknown whether an attempt was answered"),
    "dates": ((), "some times are in 1970: they count from a start that the input does not give, and are no dates"),
    "flags": ((), "without TCP flags, who opened a flow and whether it was answered are inferred"),
    "exact times": ((), "times are only as fine as the log's aggregation window, which hides faster beacons"),
    "every packet": ((), "the log is sampled, so small scans and single guesses may be missing"),
}
ALWAYS = "attacks inside ordinary-looking connections, such as web exploits or stolen credentials"


def limits_of(lacking: Iterable[str]) -> list[str]:
    return [loss for fact, (_, loss) in LIMITS.items() if fact in lacking]


def unsupported(lacking: Iterable[str]) -> set[str]:
    return {name for fact in lacking for name in LIMITS[fact][0]}
