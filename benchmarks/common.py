"""Where inputs live, and timing whole processes."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

WORK = Path(os.environ.get("FLOWWARDEN_BENCHMARKS", "build/benchmarks")).resolve()
PEERS = Path(__file__).parent / "peers"
FLOWWARDEN = [Path(sys.executable).with_name("flowwarden")]


def data_folder():
    if "FLOWWARDEN_DATA" not in os.environ:
        sys.exit("set FLOWWARDEN_DATA to the folder of real data (docs/development.md)")
    return Path(os.environ["FLOWWARDEN_DATA"])


def made(name, make):
    """The path of a generated input, which is kept for later runs."""
    path = WORK / name
    if not path.exists():
        print(f"making {name}", file=sys.stderr)
        WORK.mkdir(parents=True, exist_ok=True)
        make(draft := path.with_name("draft-" + name))
        draft.rename(path)
    return path


def peer_python(*packages):
    """An interpreter with a peer installed, apart from our own dependencies."""
    folder = WORK / f"environment-{packages[0]}"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", "--disable-pip-version-check", *packages], check=True)
        (folder / "ready").touch()
    return folder / "bin/python"


class Timing(NamedTuple):
    seconds: float
    peak_mb: float
    output: str


def timed(*arguments, runs=3):
    """The quickest of several runs, so with a warm cache."""
    timings = []
    for _ in range(runs):
        with (WORK / "output.txt").open("w+") as output:
            begin = time.perf_counter()
            process = subprocess.Popen(list(map(str, arguments)), stdout=output, stderr=subprocess.STDOUT)
            _, status, usage = os.wait4(process.pid, 0)
            seconds, process.returncode = time.perf_counter() - begin, os.waitstatus_to_exitcode(status)
            output.seek(0)
            text = output.read()
        if process.returncode:
            sys.exit(f"{arguments} failed:\n{text[-2000:]}")
        timings.append(Timing(seconds, usage.ru_maxrss / 1024, text))
    return min(timings)


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print_row(*cells)
    print("|" + "---|" * len(cells))
