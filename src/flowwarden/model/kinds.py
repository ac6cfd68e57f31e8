"""What is known of each kind of finding, apart from how it is detected."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto


class Analytic(Enum):
    RULE = auto()
    BEHAVIOURAL = auto()
    STATISTICAL = auto()
    LEARNING = auto()


class Party(Enum):
    SOURCE = auto()
    TARGET = auto()


@dataclass(frozen=True)
class Kind:
    name: str
    # What to do next, if the source is an outsider and if it is ours. {source} and {target} stand for the parties.
    advice_from_outside: tuple[str, ...]
    advice_from_inside: tuple[str, ...]
    analytic: Analytic = Analytic.BEHAVIOURAL
    # Kinds of one activity are two views of it, and do not raise each other.
    same_activity_as: str | None = None
    # The facts that a source must give, besides addresses and times.
    needs: tuple[str, ...] = ()
    # Whether sources share a campaign only if they share the target.
    seeks_a_target: bool = False
    # Whom to block when one of our hosts calls out.
    outbound_offender: Party = Party.SOURCE
    # Whether it can earn a block again after a person lifted one. Otherwise one more handshake says nothing new.
    can_be_proven_anew: bool = False
    # Its class as a training label, and whether a low finding is as often a healthy host's doing.
    family: str | None = None
    is_doubtful_when_low: bool = False
    # In AWS's taxonomy of findings.
    asff_type: str = "Unusual Behaviors/Network Flow"

    @property
    def is_from_a_model(self) -> bool:
        return self.analytic in (Analytic.STATISTICAL, Analytic.LEARNING)


_CONTAIN = "If nothing on it should do this, isolate the host, keep its disk and memory, and rotate its credentials."
_FIND_PROGRAM = "On {source}, find the program that makes these connections (ss -tunp, or your endpoint agent)."
_EXPLAIN_CHANGE = (
    "Compare the time with recent deployments and changes.",
    "If none explains it, find the program behind it.",
)
_REVIEW_MODEL = (
    "Read the model's reasons and the sample flows.",
    "Confirm or dismiss it, so that the next model learns from it.",
)
_EVERY_KIND = (
    Kind(
        "port_scan",
        (
            "Scans from the Internet are constant. What matters is what answered.",
            "Check that each port that answered is meant to be public, and close the others.",
        ),
        ("If {source} is your vulnerability scanner, suppress this.", _FIND_PROGRAM, _CONTAIN),
        needs=("ports",),
        family="probe",
        asff_type="TTPs/Discovery",
    ),
    Kind(
        "host_sweep",
        ("Check that the hosts that answered are meant to offer this service to the Internet.",),
        ("If {source} is an inventory or monitoring host, suppress this.", _FIND_PROGRAM, _CONTAIN),
        same_activity_as="port_scan",
        family="probe",
        asff_type="TTPs/Discovery",
    ),
    Kind(
        "brute_force",
        (
            "Search the login log of {target} for an accepted login from {source}.",
            "Limit the service to known networks or a VPN, and turn off password logins.",
            "Blocking this source stops only this one; others will follow while the service is open.",
        ),
        (
            "See whether a job on {source} retries with a stale password.",
            "Search the login log of {target} for failures.",
            _CONTAIN,
        ),
        needs=("ports",),
        can_be_proven_anew=True,
        family="brute_force",
        asff_type="TTPs/Credential Access",
    ),
    Kind(
        "flood",
        (
            "Check whether {target} stayed up, and whether it is still under load.",
            "Flood sources are often forged. Ask for your provider's DDoS protection before blocking addresses.",
        ),
        (_FIND_PROGRAM, "Limit the host's outbound traffic now: your provider may suspend the account.", _CONTAIN),
        seeks_a_target=True,
        family="dos",
        asff_type="Effects/Denial of Service",
    ),
    Kind(
        "beacon",
        (
            "See whether {source} is a monitor or a partner that you know.",
            "If it is not, read the logs of the service that answers it.",
        ),
        ("Find out whose address {target} is. Updaters and agents run on timers too.", _FIND_PROGRAM, _CONTAIN),
        seeks_a_target=True,
        outbound_offender=Party.TARGET,
        family="botnet",
        is_doubtful_when_low=True,
        asff_type="TTPs/Command and Control",
    ),
    Kind(
        "exfiltration",
        (),
        ("See whether {target} is your backup or storage service.", _FIND_PROGRAM, _CONTAIN),
        needs=("sizes",),
        seeks_a_target=True,
        outbound_offender=Party.TARGET,
        family="infiltration",
        is_doubtful_when_low=True,
        asff_type="Effects/Data Exfiltration",
    ),
    Kind("unusual_activity", _EXPLAIN_CHANGE, _EXPLAIN_CHANGE, Analytic.STATISTICAL, is_doubtful_when_low=True),
    Kind(
        "listed_address",
        ("Read the logs of {target} for what {source} asked for, and block it if it has no business here.",),
        ("Check why {target} is on the list, and whether the entry is current.", _FIND_PROGRAM, _CONTAIN),
        Analytic.RULE,
        seeks_a_target=True,
        outbound_offender=Party.TARGET,
    ),
    Kind("classified_attack", _REVIEW_MODEL, _REVIEW_MODEL, Analytic.LEARNING, is_doubtful_when_low=True),
)
KINDS = {kind.name: kind for kind in _EVERY_KIND}


def check_kinds(names: Iterable[str]) -> None:
    if unknown := set(names) - KINDS.keys():
        raise ValueError(f"no kind is called {min(unknown)!r}; choose from {', '.join(KINDS)}")
