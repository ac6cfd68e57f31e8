import gzip
import random
from collections import Counter

import polars as pl
import pytest

import flowwarden
from flowwarden.config import Config
from flowwarden.engines.analysis import Analysis
from flowwarden.flows import spill
from flowwarden.flows.schema import FlowBatch
from flowwarden.readers.reader import FlowReader
from tests.support import traffic
from tests.support.renderers import lines, zeek
from tests.support.tables import source

VM = "64.225.56.201"


@pytest.mark.parametrize(("batch_rows", "budget_bytes"), [(97, 2**30), (500, 30_000)])
def test_findings_do_not_depend_on_order_batches_or_spilling(batch_rows, budget_bytes, monkeypatch):
    content = source(zeek(traffic.eventful_day() + traffic.periodic()))
    expected = [finding.to_json() for finding in flowwarden.detect(content)]
    monkeypatch.setattr(spill, "MEMORY_BUDGET_BYTES", budget_bytes)
    analysis, (batch,) = Analysis(Config()), FlowReader(content)
    for frame in batch.frame.sample(fraction=1, shuffle=True, seed=1).iter_slices(batch_rows):
        analysis.add(FlowBatch(frame))
    assert [finding.to_json() for finding in analysis.finish()] == expected


@pytest.fixture(scope="module")
def truth(data):
    """SSH rows for each source, and the most ports that each tried in a day."""
    logins = Counter()
    for path in (data / "flows/rita-cloud-vm/ssh").rglob("*.gz"):
        rows = [line.split("\t") for line in gzip.decompress(path.read_bytes()).decode().splitlines()]
        column = next(row for row in rows if row[0] == "#fields").index("id.orig_h") - 1
        logins.update(row[column] for row in rows if not row[0].startswith("#"))
    inbound = flowwarden.read_flows(data / "flows/rita-cloud-vm").filter(dst_ip=VM)
    daily = inbound.group_by("src_ip", pl.col("start").dt.date()).agg(pl.n_unique("dst_port"))
    return logins, Counter(dict(daily.group_by("src_ip").agg(pl.max("dst_port")).rows()))


def as_other_vpc_logs(data, folder, change):
    records = [
        line.split() for path in (data / "flows/rita-cloud-vm-as-vpc").iterdir()
        for line in gzip.decompress(path.read_bytes()).decode().splitlines()[1:]
    ]  # fmt: skip
    if change == "doubled":
        records += [[*record[:2], "eni-0bb22222", *record[3:]] for record in records]
    if change == "rejected":
        resets = {
            (r[4], r[6], r[5], r[7])
            for r in records
            if r[3] == VM and r[7] == "6" and int(r[9]) == 40 * int(r[8]) and r[5] not in ("22", "80")
        }
        records = [
            [*r[:12], "REJECT", "OK"] if (r[3], r[5], r[6], r[7]) in resets else r
            for r in records
            if (r[4], r[6], r[5], r[7]) not in resets
        ]
    random.Random(0).shuffle(records)
    for number in range(7):
        (folder / f"{number}.log").write_bytes(lines(map(" ".join, records[number::7])))
    return folder


@pytest.mark.parametrize("form", ["rita-cloud-vm", "rita-cloud-vm-as-vpc", "shuffled", "doubled", "rejected"])
def test_the_cloud_vms_attackers_are_found_and_the_vm_is_not_blamed(data, truth, form, tmp_path):
    findings = flowwarden.detect(
        data / "flows" / form if form.startswith("rita") else as_other_vpc_logs(data, tmp_path, form)
    )
    needed = 0.95 if form == "rita-cloud-vm" else 0.9
    for kind, counts, least in [("brute_force", truth[0], 20), ("port_scan", truth[1], 25)]:
        reported = {finding.source for finding in findings if finding.kind == kind and finding.source}
        guilty = {address for address, count in counts.items() if count >= least}
        assert {address for address, _ in counts.most_common(10)} <= reported
        assert len(reported & guilty) >= needed * len(guilty)
        assert sum(counts[address] >= 5 for address in reported) >= needed * len(reported)
    assert [finding.summary for finding in findings if finding.source == VM] == []
