"""What the history costs: the pace of `watch`, its memory over a week, adding an hour, and bytes a record."""

import json
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import polars as pl
import psutil
import zstandard

from benchmarks import logs
from benchmarks.common import FLOWWARDEN, WORK, data_folder, made, print_header, print_row, run_sections
from tests.support.processes import eventually, note, records_stored, running

MANY, VM_DAYS, VM_FLOWS, VM_RECORDS = 10_000_000, 2, 70_440, 151_827
VM_FIRST_S = 1_713_484_800
# So many copies of the cloud VM make 50 flows a second.
BUSY_INSTANCES = 123
NOT_LEARNING = "[watch]\nlearning_hours = 0\n"


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float

    def __str__(self):
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.1f} s of CPU), {self.peak_mb:,.0f} MB"


def cost_of(*arguments):
    with tempfile.NamedTemporaryFile("r") as measured:
        command = ["/usr/bin/time", "-f", "%e %U %S %M", "-o", measured.name, *FLOWWARDEN, *map(str, arguments)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        seconds, user_s, system_s, peak_kb = map(float, measured.read().split())
    return Cost(seconds, user_s + system_s, peak_kb / 1024)


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        yield Path(folder)


def hourly_logs(form, instances, days):
    """Copies of the cloud VM's two days, again and again, in a file an hour."""

    def make(path):
        if form == "Zeek":
            with logs.zeek_text(MANY).open() as file:
                header = "".join(file.readline() for _ in range(8))
            options = {"separator": "\t", "comment_prefix": "#", "has_header": False, "infer_schema": False}
            names, times = header.splitlines()[6].split()[1:], ["ts"]
            table = pl.read_csv(logs.zeek_text(MANY), new_columns=names, n_rows=instances * VM_FLOWS, **options)
            table = table.cast({"ts": pl.Float64})
        else:
            table = pl.read_csv(logs.vpc_text(MANY), separator=" ", n_rows=instances * VM_RECORDS)
            header, times = " ".join(table.columns) + "\n", ["start", "end"]
        path.mkdir()
        first_hour = VM_FIRST_S // 3600
        for (hour,), rows in table.group_by(hour=(pl.col(times[0]) // 3600 - first_hour).cast(pl.Int64).clip(0, 47)):
            for shift in range(0, 24 * days - hour, 24 * VM_DAYS):
                later = rows.with_columns(pl.col(times) + 3600 * shift)
                text = later.write_csv(
                    separator="\t" if form == "Zeek" else " ", include_header=False, quote_style="never"
                )
                (path / f"{hour + shift:04}.log.zst").write_bytes(zstandard.compress((header + text).encode(), 1))

    return sorted(made(f"{form.lower()}-{instances}-instances-{days}-days", make).iterdir())


def bytes_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def size_cells(state, records):
    return f"{bytes_of(state / 'history') / records:.1f}", f"{bytes_of(state) / records:.1f}"


def backlog():
    print_header("`watch --once`", "Cost", "Records a second", "History, bytes a record", "With the findings")
    for name, path in [("Zeek", logs.zeek_text(MANY)), ("VPC records", logs.vpc_text(MANY))]:
        with scratch() as state:
            cost = cost_of("watch", path, "--state", state, "--once")
            print_row(f"{name}, 10 million", cost, f"{MANY / cost.seconds:,.0f}", *size_cells(state, MANY))


def size():
    print_header("`detect --state`", "Records", "Cost", "History, bytes a record", "With the findings")
    inputs = {"Cloud VM, Zeek": "rita-cloud-vm/2024*", "Cloud VM, VPC records": "rita-cloud-vm-as-vpc"}
    for name, files in inputs.items():
        with scratch() as state:
            cost = cost_of("detect", data_folder() / "flows" / files, "--state", state)
            records = note(state, "sensor")["counts"]["records"]
            print_row(name, f"{records:,}", cost, *size_cells(state, records))


def findings_of(*arguments):
    lines = subprocess.run([*FLOWWARDEN, *arguments, "--format", "json"], capture_output=True, check=True).stdout
    return {hash(json.dumps(json.loads(line) | {"id": None})) for line in lines.splitlines()}


def week():
    """Each day's logs are delivered once those of the day before have been judged."""
    hours = hourly_logs("Zeek", BUSY_INSTANCES, days=7)
    with scratch() as folder:
        (source := folder / "logs").mkdir()
        (config := folder / "watch.toml").write_text(NOT_LEARNING)
        state, begin_s = folder / "state", time.perf_counter()
        arguments = [*FLOWWARDEN, "watch", source, "--state", state, "--config", config]
        with running(*arguments, until="Local networks", stdout=subprocess.DEVNULL) as process:
            for day in range(7):
                deliver(hours[24 * day : 24 * day + 24], source, state)
            peak_mb = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024
            cost = Cost(time.perf_counter() - begin_s, sum(psutil.Process(process.pid).cpu_times()[:2]), peak_mb)
            process.terminate()
            process.communicate()
        records, watched = records_stored(state), findings_of("findings", "--state", state)
        print(f"\nA week of {records:,} flows: {cost}; {size_cells(state, records)[0]} bytes a record.", flush=True)
    detected = findings_of("detect", hours[0].parent)
    print(f"`watch` has {len(watched):,} findings, and `detect` {len(detected):,}; {len(watched ^ detected):,} differ.")


def deliver(files, source, state):
    wanted = records_stored(state)
    for path in files:
        wanted += len(re.findall(rb"(?m)^\d", zstandard.decompress(path.read_bytes())))
    for path in files:
        (source / path.name).hardlink_to(path)
    eventually(lambda: time.sleep(1) or (records_stored(state) == wanted and not note(state, "unjudged_days")), 1800)


def hour():
    """The hour after noon, whole process. The busiest history is a week long, since only two days are read."""
    print_header("Adding an hour", "To an empty state", "To the history", "Times as long", "History, bytes a record")
    for form, instances, days in [("Zeek", 1, 30), ("VPC", 1, 30), ("VPC", 8, 30), ("Zeek", BUSY_INSTANCES, 7)]:
        *earlier, last = hourly_logs(form, instances, days)[:-11]
        with scratch() as folder:
            cost_of("detect", *earlier, "--state", full := folder / "full")
            sizes = size_cells(full, note(full, "sensor")["counts"]["records"])
            empty_costs, full_costs = [], []
            for run in range(3):
                empty_costs.append(cost_of("detect", last, "--state", folder / f"empty-{run}"))
                full_costs.append(cost_of("detect", last, "--state", shutil.copytree(full, folder / f"full-{run}")))
        name = f"{form}, {instances * VM_FLOWS / VM_DAYS / 86400:.1f} flows a second, {days} days"
        print_row(name, min(empty_costs), min(full_costs), f"{min(full_costs)[0] / min(empty_costs)[0]:.1f}", sizes[0])


if __name__ == "__main__":
    run_sections(backlog, size, hour, week)
