"""What a source cannot show, so that silence is not mistaken for safety."""

from collections.abc import Collection

from flowwarden.model.kinds import KINDS

# A fact that a source may lack, and what is lost without it.
LIMITS = {
    "addresses": "rows without addresses and times can only be judged by a model (--model)",
    "ports": "without ports and protocol, scans and guessing cannot be seen",
    "sizes": "without sizes, uploads cannot be seen and only fast guessing is",
    "some sizes": "some flows are logged without sizes, so their uploads and what became of them cannot be seen",
    "protocol": "without the protocol, it is unknown whether an attempt was answered",
    "dates": "some times are in 1970: they count from a start that the input does not give, and are no dates",
    "flags": "without TCP flags, who opened a flow and whether it was answered are inferred",
    "exact times": "times are only as fine as the log's aggregation window, which hides faster beacons",
    "every packet": "the log is sampled, so small scans and single guesses may be missing",
}
ALWAYS = "attacks inside ordinary-looking connections, such as web exploits or stolen credentials"


def limits_of(lacking: Collection[str]) -> list[str]:
    return [loss for fact, loss in LIMITS.items() if fact in lacking]


def support(lacking: Collection[str]) -> dict[str, bool]:
    """For each behaviour, whether it can be found without these facts."""
    behaviours = [kind for kind in KINDS.values() if not kind.is_from_a_model]
    return {kind.name: not any(fact in lacking for fact in ("addresses", *kind.needs)) for kind in behaviours}
