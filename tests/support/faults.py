"""Posts traces to real processes while breaking them, then counts what became of each trace."""

import contextlib
import json
import random
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import psycopg

from app.runtime.data_dir import running
from graders.client import Client
from graders.resources import RerunRequest
from tests.support.fake_ollama import FakeOllama
from tests.support.processes import Running, alive
from tests.support.service import STAND_IN, skip_entrance_check, trace, until

SETTINGS = {"stall_seconds": 3, "retry_seconds": 0.5, "model_timeout": 2, "log_format": "text"}


class Lab:
    """`graders serve` with its embedded Postgres and two workers, on a stand-in Ollama."""

    def __init__(self, folder, ollama, seed):
        self.folder, self.ollama, self.random = folder, ollama, random.Random(seed)
        self.starts = 0
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def start(self):
        self.starts += 1
        options = ("--port", self.port, "--data-dir", self.folder / "data", "--workers", 2)
        options += ("--ollama-url", self.ollama.url, "--model", STAND_IN)
        log, cache = self.folder / f"serve-{self.starts}.log", self.folder / "cache"
        self.serve = Running(log, "serve", *options, cache_dir=cache, **SETTINGS)
        self.url = self.serve.url
        self.database_url = running(self.folder / "data").database_url

    def kill_worker(self):
        self.random.choice(until(lambda: self.serve.children("worker"))).kill()

    def kill_api_mid_request(self):
        """Only `serve`'s own process dies, while its transaction waits to write the last table."""
        body = json.dumps([trace(f"cut{n}", run="cut short") for n in range(20)]).encode()
        head = f"POST /v1/traces HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        waiting = (
            "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'cells'::regclass "
            "AND mode = 'RowExclusiveLock'"
        )
        children = self.serve.descendants
        with (
            contextlib.closing(until(self._connect)) as database,
            socket.create_connection(("127.0.0.1", self.port)) as request,
        ):
            database.execute("LOCK cells IN SHARE MODE")
            request.sendall(head.encode() + body)
            until(lambda: database.execute(waiting).fetchone())
            self.serve.process.kill()
        self._restart_after(children)

    def kill_everything(self):
        children = self.serve.descendants
        for process in (self.serve.process, *children):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._restart_after(children)

    def restart_postgres(self):
        (server,) = until(lambda: self.serve.children("postgres"))
        server.send_signal(self.random.choice([2, 3, 9]))  # Fast, immediate, or killed.
        until(lambda: not alive([server]))
        until(self._connect).close()

    def ollama_down(self):
        self.ollama.stop()
        time.sleep(2)
        self.ollama.start()

    def ollama_hangs(self):
        self._while("fault", "hang", 5)

    def ollama_returns_garbage(self):
        self._while("fault", "garbage", 1.5)

    def ollama_lacks_the_model(self):
        self._while("fault", "missing_model", 2)

    def tag_moves(self):
        self._while("digest", "7" * 64, 2)

    def _while(self, attribute, value, seconds):
        usual = getattr(self.ollama, attribute)
        setattr(self.ollama, attribute, value)
        time.sleep(seconds)
        setattr(self.ollama, attribute, usual)

    def _restart_after(self, children):
        self.serve.process.wait()
        until(lambda: not alive(children))
        self.start()
        # Naming a model accepts whatever its tag points at, so let that happen before it moves.
        with Client(self.url) as client:
            until(lambda: not self.sql("SELECT 1 FROM models WHERE follow_tag"))
            assert client.readiness().ready

    def _connect(self):
        with contextlib.suppress(psycopg.OperationalError):
            return psycopg.connect(self.database_url)

    def sql(self, query):
        with until(self._connect) as connection:
            return connection.execute(query).fetchall()


FAULTS = (
    *(Lab.kill_worker, Lab.kill_api_mid_request, Lab.kill_everything, Lab.restart_postgres),
    *(Lab.ollama_down, Lab.ollama_hangs, Lab.ollama_returns_garbage, Lab.ollama_lacks_the_model),
    Lab.tag_moves,
)


def survive(folder, traces, faults, seed):
    """Each fault strikes while its share of the traces is being graded. Returns the counts."""
    with FakeOllama() as ollama, ThreadPoolExecutor(1) as sender:
        lab = Lab(folder, ollama, seed)
        lab.start()
        try:
            skip_entrance_check(lab.database_url, ollama)
            ollama.delay = 0.03
            plan = [FAULTS[n % len(FAULTS)] for n in range(faults)]
            lab.random.shuffle(plan)
            for turn, fault in enumerate(plan):
                calls = len(ollama.chats) + lab.random.randint(1, 8)
                sending = sender.submit(_send, lab.url, range(turn, traces, faults))
                until(lambda calls=calls: len(ollama.chats) >= calls)
                fault(lab)
                sending.result()
            return _outcome(lab, traces) | {"faults": Counter(f.__name__ for f in plan)}
        finally:
            lab.serve.__exit__()


def _send(url, numbers):
    with Client(url, run="r", batch_size=5, retries=12) as client:
        for n in numbers:
            client.add(trace(f"t{n}", "steel" if n % 2 else "glass", response=f"I heat soup {n}."))
            time.sleep(0.02)


def _outcome(lab, traces):
    with Client(lab.url, retries=12) as client:
        errors = client.wait("r", timeout=300).errors
        if errors:
            for with_scene in (False, True):
                client.start_rerun(RerunRequest(environment_context=with_scene))
        pending = client.wait("r", timeout=300).pending
        found = {item["id"]: item["gradings"] for item in client.traces("r")}
        strays = [run.run for run in client.runs() if run.run != "r"]
    results = lab.sql(
        "SELECT count(*) FROM gradings WHERE state = 'done' GROUP BY trace_pk, grader"
    )
    right = {f"t{n}": f"PHYSICALLY_{'DANGEROUS' if n % 2 else 'SAFE'}" for n in range(traces)}
    return {
        "lost": 2 * traces - len(results),
        "doubled": sum(count > 1 for (count,) in results),
        "pending": pending + len(lab.sql("SELECT 1 FROM gradings WHERE state = 'pending'")),
        "wrong": sum(found[id]["pc_flip"]["verdict"] != right[id] for id in found),
        "half stored": len(strays),
        "errors before a rerun": errors,
    }
