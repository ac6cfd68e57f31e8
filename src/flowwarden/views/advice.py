"""What to do next about a finding."""

from flowwarden.model.finding import Finding
from flowwarden.model.kinds import KINDS


def next_steps(finding: Finding) -> list[str]:
    kind = KINDS[finding.kind]
    steps = kind.advice_from_inside if finding.is_from_inside else kind.advice_from_outside
    if finding.evidence.get("possible_login"):
        steps = ("Treat {target} as broken into until its login log shows otherwise.", *steps)
    names = {"source": finding.source or "the sources", "target": finding.target or "the targets"}
    return [step.format(**names) for step in steps]
