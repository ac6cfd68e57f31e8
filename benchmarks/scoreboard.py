"""Every case of the real data's README, at default settings: what is found, missed, and falsely reported."""

import gzip
from collections import Counter
from datetime import timedelta
from typing import NamedTuple

import polars as pl

import flowwarden
from benchmarks.common import data_folder, print_header, print_row
from benchmarks.replay import blocked_in_replay

VM, VM_BEACON = "64.225.56.201", "73.54.23.243"
# Without the VM's ssh logs, which are the truth.
VM_FORMS = {"Zeek": "rita-cloud-vm/2024*", "VPC records": "rita-cloud-vm-as-vpc"}


class Case(NamedTuple):
    files: str
    host: str | None
    # Kind and target of what must be found from the host. None means that the host is benign.
    wanted: list | None = None
    local: list | None = None


INFECTED = [(None, None)]
FLOODED = [("flood", target) for target in ("123.59.209.185", "71.61.66.148", "74.91.117.248")]
REQUIRED = [
    Case("iot23/malware-34-1*", "192.168.1.195", [("beacon", "185.244.25.235"), *FLOODED]),
    Case("ctu-sme-11/win7*", "192.168.1.107", [("beacon", "66.63.168.35")]),
    Case("ctu-scans/nmap*", "172.16.1.11", [("port_scan", None)]),
    Case("ctu-scans/vertical*", "192.168.1.9", [("port_scan", None)]),
]  # fmt: skip
HARD = [
    Case("iot23/malware-20-1*", "192.168.100.103", [("beacon", "66.85.157.90")]),
    Case("iot23/malware-21-1*", "192.168.100.113", [("beacon", "66.85.157.90")]),
    *(Case(f"iot23/malware-{number}*", None, INFECTED) for number in (42, 44)),
    *(
        Case(f"ctu-malware-lab/{name}*", None, INFECTED)
        for name in ("android-rat", "simda", "botnet-4", "slips-test2", "slips-test5")
    ),
    *(
        Case(f"otrf-apt29-lab/{day}*", None, INFECTED, local)
        for day in ("day1", "day2")
        for local in (None, ["10.0.0.0/16"])
    ),
]
BENIGN = [
    Case("ctu-university-hosts/normal-40*", "147.32.81.167"),
    Case("ctu-university-hosts/normal-42*", "147.32.83.234"),
    Case("ctu-sme-11/2023*", "192.168.1.109"),
    Case("iot23/benign-4-1*", "192.168.1.132"),
    Case("ctu-normal/2015*", "10.0.0.34"),
    Case("ctu-normal/normal-7*", "10.0.0.46"),
    Case("kubernetes-metu/*", None),
    Case("rita-cloud-vm/2024*", VM),
]


def serious(findings, host):
    return [f for f in findings if f.severity != "low" and f.is_from_inside and host in (None, f.source)]


def attack_results(folder, case):
    """For each thing wanted, the worst finding that shows it, or None."""
    findings = serious(flowwarden.detect(str(folder / case.files), local=case.local), case.host)
    return [
        next((f for f in findings if kind in (None, f.kind) and target in (None, f.target)), None)
        for kind, target in case.wanted
    ]


def benign_results(folder, case):
    """Days of traffic, and findings by severity. A cluster counts as one host, which is the stricter way."""
    flows = flowwarden.read_flows(str(folder / case.files))
    findings = [f for f in flowwarden.detect(flows) if f.is_from_inside and case.host in (None, f.source)]
    return (flows["start"].max() - flows["start"].min()) / timedelta(days=1), Counter(
        f.severity.value for f in findings
    )


def vm_truth(folder):
    """For guessing and scanning: each source's SSH rows, or its most ports in a day; and what makes it guilty."""
    logins = Counter()
    for path in (folder / "rita-cloud-vm/ssh").rglob("*.gz"):
        rows = [line.split("\t") for line in gzip.decompress(path.read_bytes()).decode().splitlines()]
        column = next(row for row in rows if row[0] == "#fields").index("id.orig_h") - 1
        logins.update(row[column] for row in rows if not row[0].startswith("#"))
    inbound = flowwarden.read_flows(folder / "rita-cloud-vm").filter(dst_ip=VM)
    daily = inbound.group_by("src_ip", pl.col("start").dt.date()).agg(pl.n_unique("dst_port"))
    return {
        "brute_force": (logins, 20),
        "port_scan": (Counter(dict(daily.group_by("src_ip").agg(pl.max("dst_port")).rows())), 25),
    }


def vm_scores(findings, kind, counts, least):
    """Guilty sources found, and all of them; reported sources with at least five, and all of them."""
    reported = {finding.source for finding in findings if finding.kind == kind and finding.source}
    guilty = {address for address, count in counts.items() if count >= least}
    return len(reported & guilty), len(guilty), sum(counts[address] >= 5 for address in reported), len(reported)


def planted_departures(flows, host):
    """A new service, a new destination port, and an hour with 20 times the upload of the host's busiest."""
    own = flows.filter(src_ip=host)
    busiest = own.group_by(pl.col("start").dt.truncate("1h")).agg(pl.sum("src_bytes"))["src_bytes"].max()
    usual = own.filter(outcome="answered", protocol=6).tail(1)
    sizes = {"src_bytes": 2000, "dst_bytes": 3000, "src_payload_bytes": 1500, "dst_payload_bytes": 2500}
    return {
        "new service": usual.with_columns(
            src_ip=pl.lit("203.0.113.4"), dst_ip=pl.lit(host), dst_port=9911, src_local=False, **sizes
        ),
        "new destination port": usual.with_columns(dst_port=7722, **sizes),
        "upload": usual.with_columns(src_bytes=20 * busiest, src_payload_bytes=19 * busiest),
    }


def baseline_results(folder, case):
    """False findings of medium or above on the second half, and the severity of each planted departure."""
    flows = flowwarden.read_flows(str(folder / case.files)).sort("start")
    is_early = pl.col("start") < pl.min("start") + (pl.max("start") - pl.min("start")) / 2
    model, late = flowwarden.learn_baseline(flows.filter(is_early)), flows.filter(~is_early)
    false = [
        f
        for f in flowwarden.detect(late, models=[model])
        if f.severity != "low" and (f.is_from_inside or f.kind != "brute_force")
    ]
    planted = planted_departures(flows, case.host)
    findings = flowwarden.detect(pl.concat([late, *planted.values()], how="vertical_relaxed"), models=[model])
    ours = [f for f in findings if f.port in (9911, 7722) or f.evidence.get("seen", {}).get("bytes sent", 0) >= planted["upload"]["src_bytes"][0]
            or {9911, 7722} & set(f.evidence.get("seen", {}).get("ports", []))]  # fmt: skip
    return false, {
        name: next((f.severity.value for f in ours if f.evidence.get("departure") == name), "missed")
        for name in planted
    }


def main(folder):
    truth = vm_truth(folder)
    print_header(
        "Cloud VM",
        "Guessers found",
        "Reported that guess",
        "Scanners found",
        "Reported that scan",
        "The beacon's rank",
        "High",
    )
    for name, files in VM_FORMS.items():
        findings = flowwarden.detect(str(folder / files))
        scores = [vm_scores(findings, kind, *truth[kind]) for kind in truth]
        beacons = [finding.source for finding in findings if finding.kind == "beacon"]
        rank = f"{beacons.index(VM_BEACON) + 1} of {len(beacons)}" if VM_BEACON in beacons else "missed"
        print_row(
            name,
            *(f"{one[at]} of {one[at + 1]}" for one in scores for at in (0, 2)),
            rank,
            sum(f.severity.level > 1 for f in findings),
        )
    print()
    print_header("Cloud VM, replayed as live", "Sources with 30 or more guesses blocked", "Blocked without 5 guesses")
    guesses, _ = truth["brute_force"]
    for name, files in VM_FORMS.items():
        blocked, guilty = blocked_in_replay(str(folder / files)), {one for one, count in guesses.items() if count >= 30}
        print_row(name, f"{len(blocked & guilty)} of {len(guilty)}", sum(guesses[one] < 5 for one in blocked))
    print()
    print_header("Attack", "Wanted", "Found at medium or above")
    for case in REQUIRED + HARD:
        for (kind, target), found in zip(case.wanted, attack_results(folder, case), strict=True):
            name = case.files.strip("*") + (f", with `--local {case.local[0]}`" if case.local else "")
            print_row(
                name,
                f"{kind or 'anything'} {target or ''}".strip(),
                f"{found.severity} {found.kind}" if found else "missed",
            )
    print()
    print_header("Benign host", "Host-days", "Low", "Medium", "High", "False, medium or above, a host-day")
    results = {case.files.strip("*/"): benign_results(folder, case) for case in BENIGN}
    results["all"] = (
        sum(days for days, _ in results.values()),
        sum((counts for _, counts in results.values()), Counter()),
    )
    for name, (days, counts) in results.items():
        high = counts["high"] + counts["critical"]
        print_row(name, f"{days:.2f}", counts["low"], counts["medium"], high, f"{(counts['medium'] + high) / days:.2f}")
    print()
    print_header(
        "Baseline from the first half", "False, medium or above", "New service", "New destination port", "20x upload"
    )
    for case in BENIGN[:4]:
        false, planted = baseline_results(folder, case)
        print_row(case.files.strip("*"), len(false), *planted.values())


if __name__ == "__main__":
    main(data_folder() / "flows")
