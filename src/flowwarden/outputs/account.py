"""The account of a run's input, for standard error."""

from flowwarden.findings.wording import counted
from flowwarden.flows.tally import Tally

_FILES_NAMED = 20


def account(tally: Tally) -> list[str]:
    files = ", ".join(counted(count, f"{name} file") for name, count in tally.files.most_common())
    amounts = [counted(count, noun) for noun, count in [("packet", tally.packets), ("record", tally.records)] if count]
    held = f"{' and '.join(amounts)}, {counted(tally.flows, 'flow')}" if amounts else "valid, but there are no records"
    if files:
        lines = [f"Read {files}: {held}."]
    else:
        lines = [f"Read {held}." if amounts else "Read no records."]
    for verb, counts in [("Skipped", tally.skipped), ("Repaired", tally.repaired)]:
        lines += [f"{verb} {count:,}: {reason}." for reason, count in counts.most_common() if count]
    by_cause: dict[str, list[str]] = {}
    for message in tally.unrelated:
        name, _, cause = message.rpartition(": ")
        by_cause.setdefault(cause, []).append(name)
    for cause, names in by_cause.items():
        kinds = list(dict.fromkeys(name.rsplit("/", 1)[-1].split(".")[0] + ".*" for name in names))
        shown = ", ".join(names if len(names) <= 5 else kinds[:_FILES_NAMED])
        lines.append(f"Passed over {counted(len(names), 'file')} ({cause}): {shown}")
    if tally.bad_rows:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in tally.bad_rows.most_common())
        lines.append(f"Could not read {counted(tally.bad_rows.total(), 'row')} ({reasons}):")
        lines += [f"  {place}" for place in tally.bad_row_places]
    return lines + [f"Could not read {message}" for message in tally.unreadable]
