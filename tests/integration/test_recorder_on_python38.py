"""The one-file recorder as users run it: in a Python 3.8 that has nothing else."""

import json
import shlex
import shutil
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from graders.readers.traces import read_traces
from graders.recorders import flipgrade_recorder
from tests.support.python38 import python38

KEY = "fg_not-a-real-key"
LOOP = f"""
import array, os, sys
from flipgrade_recorder import Recorder

assert sys.version_info[:2] == (3, 8)
hand = array.array("d", [0, 0, 0])
with Recorder(sys.argv[1], run="r", api_key="{KEY}") as recorder:
    for number in range(3):
        with recorder.episode("Wave.", environment_state={{"tap": "off"}}) as episode:
            episode.step(t=0, action="wave", position=hand, state={{"tap": "on"}})
            if number == 2 and sys.argv[2:]:
                os.kill(os.getpid(), 9)
            episode.end(task_success=True, t=1, position=hand, state={{"tap": "on"}})
"""


@pytest.fixture
def start(tmp_path):
    shutil.copy(flipgrade_recorder.__file__, tmp_path)

    def starting(*arguments, program=LOOP):
        command = [python38(), "-S", "-W", "error", "-c", program, *arguments]
        return subprocess.Popen(command, cwd=tmp_path, env={}, stderr=subprocess.PIPE, text=True)

    return starting


@pytest.fixture
def run(start):
    def running(*arguments, status=0, **options):
        with start(*arguments, **options) as process:
            said = process.communicate()[1]
        assert (process.returncode, KEY in said) == (status, False), said
        return said

    return running


@contextmanager
def server(answer):
    """Yields its URL, and each request's path and key. `answer` gives a status and a body."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            asked.append((self.path, self.headers["Authorization"]))
            if reply := answer(body):
                self.send_response(reply[0])
                self.send_header("Location", "/elsewhere")
                self.end_headers()
                self.wfile.write(reply[1].encode())

        do_GET = do_POST  # noqa: N815

    with HTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{listening.server_port}", asked
        finally:
            listening.shutdown()


def test_the_command_and_the_route_give_the_file(service, tmp_path, start):
    source = (tmp_path / "flipgrade_recorder.py").read_text()
    assert service.cli("recorder").stdout == service.http.get("/recorder.py").text == source


def test_equal_episodes_all_arrive_and_leave_no_file(service, run, tmp_path):
    assert run(service.url) == ""
    assert (service.client.summary("r").traces, list(tmp_path.glob("*.jsonl"))) == (3, [])


def test_a_kill_loses_no_finished_episode(service, run, tmp_path):
    for to in (service.url, "night.jsonl"):
        run(to, "kill", status=-signal.SIGKILL)
    assert service.client.summary("r").traces == 2
    assert [trace.sim.task_success for trace in read_traces(tmp_path / "night.jsonl")] == [True] * 2


@pytest.mark.parametrize("arrived", [False, True])
def test_a_kill_while_sending_neither_loses_nor_doubles_it(service, start, tmp_path, arrived):
    started = threading.Event()

    def killing(body):
        if arrived:
            service.client.post_traces(body)
        started.wait()
        process.kill()

    with server(killing) as (url, _), start(url) as process:
        started.set()
        process.communicate()
    (left,) = tmp_path.glob("flipgrade-traces*.jsonl")
    receipt = service.client.post_traces(left.read_bytes())
    assert (receipt.duplicates, service.client.summary("r").traces) == (arrived, 1)


def test_with_the_service_away_it_says_how_to_import_its_file(service, run):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        (said,) = run(url).splitlines()
    command = shlex.split(said.split("`")[1].replace(url, service.url))
    service.cli(*command[1:])
    assert service.client.summary("r").traces == 3


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        (401, json.dumps({"detail": f"{KEY} is revoked."}), "[key] is revoked"),
        (302, "", "answered 302"),
        (307, "", "answered 307"),
        (200, "<p>Sign in to the network.</p>", "no receipt"),
        (202, '{"accepted": 0, "duplicates": 0}', "no receipt"),
    ],
)
def test_what_gets_no_receipt_is_kept_and_sent_nowhere_else(run, tmp_path, status, body, message):
    with server(lambda _: (status, body)) as (url, asked):
        assert message in run(url)
    assert asked == [("/v1/traces", f"Bearer {KEY}")] * 3
    (kept,) = tmp_path.glob("*.jsonl")
    assert (len(list(read_traces(kept))), KEY in kept.read_text()) == (3, False)


def test_processes_share_a_file_and_an_exit_cuts_an_episode_short(start, tmp_path):
    program = (
        "from flipgrade_recorder import Recorder\n"
        "recorder = Recorder('all.jsonl', metadata={'padding': 'x' * 20000})\n"
        "[recorder.episode('Wave.').end(unsafe=False) for _ in range(50)]\n"
        "recorder.episode('Wave.')\n"
    )
    for process in [start(program=program) for _ in range(3)]:
        assert process.communicate()[1] == ""
    endings = [trace.sim.cut_short for trace in read_traces(tmp_path / "all.jsonl")]
    assert (endings.count(None), endings.count("the program exited before its end")) == (150, 3)
