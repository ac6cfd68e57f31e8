import gzip
import random
from dataclasses import replace

import pytest

import flowwarden
from benchmarks import scoreboard
from flowwarden.config import Config
from flowwarden.detection import share
from flowwarden.inputs.reader import FlowReader
from flowwarden.model.flow import FlowBatch
from flowwarden.run.analysis import Analysis
from flowwarden.tables import row_buffer
from flowwarden.triage.ranking import rank
from tests.support import traffic
from tests.support.renderers import lines, zeek
from tests.support.tables import source

VM = scoreboard.VM


@pytest.mark.parametrize(("batch_rows", "budget_bytes", "share_rows"), [(97, 2**30, 10**6), (500, 30_000, 100)])
def test_findings_do_not_depend_on_order_batches_shares_or_spilling(batch_rows, budget_bytes, share_rows, monkeypatch):
    many = [replace(one, src=f"198.18.{n // 250}.{n % 250}", dst="10.0.0.6") for n, one in enumerate(traffic.flood())]
    many += [one for n in range(40) for one in traffic.guessing(f"198.51.100.{n}", sessions=2)]
    content = source(zeek(traffic.eventful_day() + traffic.periodic(period_s=1800) + many))
    expected = [finding.to_json() for finding in flowwarden.detect(content)]
    monkeypatch.setattr(row_buffer, "MEMORY_BUDGET_BYTES", budget_bytes)
    monkeypatch.setattr(share, "SHARE_ROWS", share_rows)
    analysis, (batch,) = Analysis(Config()), FlowReader(content)
    intake = analysis.new_intake()
    for frame in batch.frame.sample(fraction=1, shuffle=True, seed=1).iter_slices(batch_rows):
        intake.add(FlowBatch(frame))
    assert [
        finding.to_json() for finding in rank(analysis.judge.findings(analysis.signals(intake, analysis.sites(intake))))
    ] == expected
    assert len(expected) == 7


@pytest.fixture(scope="module")
def truth(data):
    return scoreboard.vm_truth(data / "flows")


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
    for kind, (counts, least) in truth.items():
        found, guilty, rightly, reported = scoreboard.vm_scores(findings, kind, counts, least)
        assert found >= needed * guilty and rightly >= needed * reported
        assert {address for address, _ in counts.most_common(10)} <= {f.source for f in findings if f.kind == kind}
    beacons = [finding.source for finding in findings if finding.kind == "beacon"]
    assert scoreboard.VM_BEACON in beacons[:3] and len(beacons) <= 10
    assert sum(finding.severity.level > 1 for finding in findings) <= 10
    assert [finding.summary for finding in findings if finding.source == VM] == []


@pytest.mark.parametrize("case", scoreboard.REQUIRED, ids=lambda case: case.files)
def test_infected_hosts_and_scanners_are_found(data, case):
    assert None not in scoreboard.attack_results(data / "flows", case)


def test_benign_hosts_stay_quiet(data):
    results = [scoreboard.benign_results(data / "flows", case) for case in scoreboard.BENIGN]
    assert sum(counts["high"] + counts["critical"] for _, counts in results) == 0
    assert sum(counts["medium"] for _, counts in results) <= sum(days for days, _ in results) / 2


@pytest.mark.parametrize("case", scoreboard.BENIGN[:4], ids=lambda case: case.files)
def test_a_baseline_is_quiet_on_the_second_half_and_sees_what_is_planted(data, case):
    false, planted = scoreboard.baseline_results(data / "flows", case)
    assert len(false) <= 1 and "missed" not in planted.values()
