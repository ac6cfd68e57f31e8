"""The summary of a run's input, for standard error."""

from flowwarden.model.ingest_stats import IngestStats
from flowwarden.model.wording import counted

_FILES_NAMED = 20


def ingest_summary(stats: IngestStats) -> list[str]:
    files = ", ".join(counted(count, f"{name} file") for name, count in stats.files.most_common())
    amounts = [counted(count, noun) for noun, count in [("packet", stats.packets), ("record", stats.records)] if count]
    # One-way records that repeat or answer those of an earlier run make no flow of their own.
    flows = counted(stats.flows, "flow") if stats.flows or stats.has_nothing_to_judge else "no new flows"
    held = f"{' and '.join(amounts)}, {flows}" if amounts else "valid, but there are no records"
    if files:
        lines = [f"Read {files}: {held}."]
    else:
        lines = [f"Read {held}." if amounts else "Read no records."]
    if stats.known:
        lines.append(f"Already in the history, and not counted again: {stats.known:,}.")
    for verb, counts in [("Skipped", stats.skipped), ("Repaired", stats.repaired)]:
        lines += [f"{verb} {count:,}: {reason}." for reason, count in counts.most_common() if count]
    by_cause: dict[str, list[str]] = {}
    for message in stats.unrelated:
        name, _, cause = message.rpartition(": ")
        by_cause.setdefault(cause, []).append(name)
    for cause, names in by_cause.items():
        kinds = list(dict.fromkeys(name.rsplit("/", 1)[-1].split(".")[0] + ".*" for name in names))
        shown = ", ".join(names if len(names) <= 5 else kinds[:_FILES_NAMED])
        lines.append(f"Passed over {counted(len(names), 'file')} ({cause}): {shown}")
    if stats.bad_rows:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in stats.bad_rows.most_common())
        lines.append(f"Could not read {counted(stats.bad_rows.total(), 'row')} ({reasons}):")
        lines += [f"  {place}" for place in stats.bad_row_places]
    return lines + [f"Could not read {message}" for message in stats.unreadable]
