"""How far one request raises the service's peak resident memory, against its size. Linux only.

Its arguments are the size in MiB, then the shapes to try.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.memory import peak
from benchmarks.stage import seconds, stage
from tests.support.shapes import SHAPES, request_of, rerun_of

STATES = "a rerun's states"


def measure(folder: Path, shape: str, wanted: int) -> None:
    # Each has a new service, since a process reuses what an earlier request freed.
    with stage(folder) as at:

        def post(run: str, path: str, body: bytes) -> None:
            query = {} if path == "/v1/reruns" else {"run": f"{run} {shape}"}
            at.client.request("POST", path, query, body)

        if shape == STATES:
            post("first", *request_of("400-byte traces", 5000)[:2])
            post("first", "/v1/reruns", rerun_of(5000))
            path, body, size = "/v1/reruns", rerun_of(wanted), wanted
        else:
            post("first", *request_of(shape, 5000)[:2])
            path, body, size = request_of(shape, wanted)
        Path(f"/proc/{at.pid}/clear_refs").write_text("5")  # Resets the peak.
        before = psutil.Process(at.pid).memory_info().rss
        took = seconds(lambda: post("measured", path, body))
        rise = peak(at.pid) * 1000 * 1024 - before
    print(f"{shape}: {rise / size:.1f}x its {size / 2**20:.0f} MiB, in {took:.0f} s", flush=True)


def main() -> None:
    size, *shapes = sys.argv[1:] or ["16"]
    with TemporaryDirectory() as folder:
        for shape in shapes or (*SHAPES, STATES):
            measure(Path(folder), shape, int(size) * 2**20)


if __name__ == "__main__":
    main()
