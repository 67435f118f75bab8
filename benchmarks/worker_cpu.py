"""A worker process's own CPU time for one small trace, on stand-in servers that answer at once.

`python -m benchmarks.worker_cpu [TRACES]`. To measure another checkout, run this file by its path
with PYTHONPATH set to that checkout.
"""

import sys

import psutil

from benchmarks.stage import lines, stage
from tests.support.fake_ollama import FakeOllama
from tests.support.fake_openai import SERVED, FakeOpenAI
from tests.support.processes import Running
from tests.support.service import STAND_IN, skip_entrance_check, until


def measure(kind: str, traces: int) -> None:
    model, fake = (STAND_IN, FakeOllama) if kind == "ollama" else (SERVED, FakeOpenAI)
    with stage(model=model) as at, fake() as server:
        skip_entrance_check(at.database_url, server)
        settings = {"database_url": at.database_url, f"{kind}_url": server.url}
        with Running(at.folder / "worker.log", "worker", **settings) as worker:
            until(lambda: at.client.readiness().grading)
            process = psutil.Process(worker.process.pid)

            def cpu_after(body: bytes) -> float:
                server.chats.clear()
                at.client.post_traces(body)
                at.client.wait("r")
                return float(sum(process.cpu_times()[:2]))

            # The first traces pay for imports, and for statements that are prepared once.
            before = cpu_after(lines("r", 16, traces))
            spent = cpu_after(lines("r", traces)) - before
        assert not at.client.summary("r").errors
        calls = len(server.chats) / traces
    print(f"{kind}: {1000 * spent / traces:.1f} ms of CPU and {calls:.1f} model calls a trace.")


if __name__ == "__main__":
    for kind in ("ollama", "openai"):
        measure(kind, int(sys.argv[1]) if sys.argv[1:] else 200)
