"""Importing 100 and 1,000 robot episodes: time against a bare read, and memory. Linux only.

Its arguments are among v2.1 and v3.0, LeRobot's layouts, and jsonl, the same episodes as traces.

Times are CPU seconds of all threads, which other work on the machine disturbs least.
"""

import json
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median
from subprocess import DEVNULL, Popen
from tempfile import TemporaryDirectory

import psutil
import pyarrow.parquet as pq

from benchmarks.memory import peak
from benchmarks.stage import stage
from graders.importers import Source, lerobot
from graders.importers.pipeline import Import, Upload
from graders.readers import SizeLimits
from tests.support.robot_files import write_lerobot
from tests.support.service import GRADERS

SIZES, STEPS, JOINTS, ROUNDS = (100, 1000), 300, 14, 3
COLUMNS = ["observation.state", "action", "timestamp", "episode_index", "task_index"]


def as_arrow(root: Path) -> None:
    for path in sorted(root.glob("data/*/*.parquet")):
        pq.read_table(path, columns=COLUMNS)


def as_traces(root: Path) -> None:
    deque(lerobot.read(Source(root)), maxlen=0)


def cpu_seconds(work: Callable[[], None]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def spent(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:4])


def stored(root: Path) -> tuple[float, float, float]:
    """The CPU time of the command and the service, less Postgres, and the peak MB of each."""
    with stage() as at:
        both, most = (psutil.Process(), psutil.Process(at.pid)), 0.0
        before = sum(both[0].cpu_times()[2:4]) + spent(both[1])
        command = [GRADERS, "import", str(root), "--url", at.client.url]
        with Popen(command, stdout=DEVNULL, stderr=DEVNULL) as process:
            while process.poll() is None:
                most = max(most, peak(process.pid))
                time.sleep(0.05)
        assert at.client.summary(root.stem).traces == int(root.stem)
        return sum(both[0].cpu_times()[2:4]) + spent(both[1]) - before, most, peak(at.pid)


def as_json(file: Path) -> None:
    with file.open("rb") as lines:
        deque(map(json.loads, lines), maxlen=0)


def written(layout: str, folder: Path, count: int) -> Path:
    names, version = [f"joint_{n}" for n in range(JOINTS)], layout.replace("jsonl", "v3.0")
    root = write_lerobot(
        folder / str(count), version, [STEPS] * count, names=names, width=JOINTS, a_file=count
    )
    if layout != "jsonl":
        return root
    with closing(Upload(SizeLimits())) as upload, root.with_suffix(".jsonl").open("wb") as file:
        Import(SizeLimits(), upload).add(root)
        file.writelines(batch.body for batch in upload.batches())
    return root.with_suffix(".jsonl")


def measure(version: str, folder: Path) -> None:
    small, large = (written(version, folder, count) for count in SIZES)
    works = (as_json,) if version == "jsonl" else (as_arrow, as_traces)
    rounds = [[cpu_seconds(partial(work, large)) for work in works] for _ in range(ROUNDS)]
    times = {work.__name__: median(row[at] for row in rounds) for at, work in enumerate(works)}
    (_, *before), (times["stored"], *after) = stored(small), stored(large)
    bare = works[0].__name__
    for name, taken in times.items():
        print(f"{version} {name}: {taken:.2f} s; {taken / times[bare]:.1f}x {bare}")
    for name, low, high in zip(("command", "service"), before, after, strict=True):
        print(f"{version} {name}: {low:.0f} MB, then {high:.0f} MB; {high / low:.2f}x", flush=True)


if __name__ == "__main__":
    for version in sys.argv[1:] or ("v2.1", "v3.0", "jsonl"):
        with TemporaryDirectory() as scratch:
            measure(version, Path(scratch))
