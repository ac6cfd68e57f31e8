"""What to do next about a finding."""

from flowwarden.findings.finding import Finding

_CONTAIN = "If nothing on it should do this, isolate the host, keep its disk and memory, and rotate its credentials."
_FIND_PROGRAM = "On {source}, find the program that makes these connections (ss -tunp, or your endpoint agent)."
_FROM_OUTSIDE = {
    "port_scan": [
        "Scans from the Internet are constant. What matters is what answered.",
        "Check that each port that answered is meant to be public, and close the others.",
    ],
    "host_sweep": ["Check that the hosts that answered are meant to offer this service to the Internet."],
    "brute_force": [
        "Search the login log of {target} for an accepted login from {source}.",
        "Limit the service to known networks or a VPN, and turn off password logins.",
        "Blocking this source stops only this one; others will follow while the service is open.",
    ],
    "flood": [
        "Check whether {target} stayed up, and whether it is still under load.",
        "Flood sources are often forged. Ask for your provider's DDoS protection before blocking addresses.",
    ],
    "beacon": [
        "See whether {source} is a monitor or a partner that you know.",
        "If it is not, read the logs of the service that answers it.",
    ],
    "listed_address": [
        "Read the logs of {target} for what {source} asked for, and block it if it has no business here."
    ],
}
_FROM_INSIDE = {
    "port_scan": ["If {source} is your vulnerability scanner, suppress this.", _FIND_PROGRAM, _CONTAIN],
    "host_sweep": ["If {source} is an inventory or monitoring host, suppress this.", _FIND_PROGRAM, _CONTAIN],
    "brute_force": [
        "See whether a job on {source} retries with a stale password.",
        "Search the login log of {target} for failures.",
        _CONTAIN,
    ],
    "flood": [_FIND_PROGRAM, "Limit the host's outbound traffic now: your provider may suspend the account.", _CONTAIN],
    "beacon": ["Find out whose address {target} is. Updaters and agents run on timers too.", _FIND_PROGRAM, _CONTAIN],
    "exfiltration": ["See whether {target} is your backup or storage service.", _FIND_PROGRAM, _CONTAIN],
    "listed_address": ["Check why {target} is on the list, and whether the entry is current.", _FIND_PROGRAM, _CONTAIN],
}
_OF_MODELS = {
    "unusual_activity": [
        "Compare the time with recent deployments and changes.",
        "If none explains it, find the program behind it.",
    ],
    "classified_attack": [
        "Read the model's reasons and the sample flows.",
        "Confirm or dismiss it, so that the next model learns from it.",
    ],
}


def next_steps(finding: Finding) -> list[str]:
    steps = (_FROM_INSIDE if finding.is_from_inside else _FROM_OUTSIDE).get(finding.kind) or _OF_MODELS.get(
        finding.kind, []
    )
    if finding.evidence.get("possible_login"):
        steps = ["Treat {target} as broken into until its login log shows otherwise.", *steps]
    names = {"source": finding.source or "the sources", "target": finding.target or "the targets"}
    return [step.format(**names) for step in steps]
