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
        subprocess.run([folder / "bin/pip", "install", "--quiet", *packages], check=True, capture_output=True)
        (folder / "ready").touch()
    return folder / "bin/python"


class Timing(NamedTuple):
    seconds: float
    peak_mb: float
    output: str


def timed(*arguments, runs=3, **options):
    """The quickest of several runs, so with a warm cache."""
    timings = []
    for _ in range(runs):
        # GNU time measures the peak, since a child of ours would inherit our own.
        command = ["/usr/bin/time", "-f", "%M", "-o", peak := WORK / "peak.txt", *map(str, arguments)]
        begin = time.perf_counter()
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
        seconds = time.perf_counter() - begin
        if done.returncode:
            sys.exit(f"{arguments} failed:\n{done.stdout[-2000:]}")
        timings.append(Timing(seconds, int(peak.read_text()) / 1024, done.stdout))
    return min(timings)


def side_by_side(ours, theirs, runs=3):
    """The quickest run of each, taken in turns, so that a drifting machine treats both alike."""
    turns = [(timed(*ours, runs=1), timed(*theirs, runs=1)) for _ in range(runs)]
    return tuple(map(min, zip(*turns, strict=True)))


def run_sections(*sections):
    """All of them, or those that the command line names."""
    WORK.mkdir(parents=True, exist_ok=True)
    for section in sections:
        if section.__name__ in sys.argv[1:] or not sys.argv[1:]:
            section()


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print("|" + "---|" * len(cells))
