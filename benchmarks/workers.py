"""Eight workers against one, each a process with its own stand-in Ollama that has a fixed delay."""

from contextlib import ExitStack

from benchmarks.stage import lines, seconds, stage
from tests.support.fake_ollama import FakeOllama
from tests.support.processes import Running
from tests.support.service import skip_entrance_check, until

DELAY, TRACES_A_WORKER = 0.25, 48


def traces_a_second(workers: int) -> float:
    with stage() as at, ExitStack() as stack:
        for n in range(workers):
            ollama = stack.enter_context(FakeOllama())
            ollama.delay = DELAY
            skip_entrance_check(at.database_url, ollama)
            settings = {"database_url": at.database_url, "ollama_url": ollama.url}
            stack.enter_context(Running(at.folder / f"worker-{n}.log", "worker", **settings))
        until(lambda: sum(worker.ready for worker in at.client.readiness().workers) == workers)
        traces = workers * TRACES_A_WORKER
        at.client.post_traces(lines("r", traces))
        took = seconds(lambda: at.client.wait("r"))
        assert not at.client.summary("r").errors
    return traces / took


if __name__ == "__main__":
    one, eight = traces_a_second(1), traces_a_second(8)
    print(f"One worker: {one:.2f} traces a second. Eight: {eight:.2f}. Ratio: {eight / one:.2f}")
