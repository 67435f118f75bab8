"""The commands that run the service: `serve`, `worker` and `demo`."""

import contextlib
import gc
import io
import logging
import socket
import threading
import uuid
from collections.abc import Iterator
from typing import Annotated

from app import logs
from app.cli.connection import wait_until_graded
from app.cli.importing import post_recording
from app.cli.options import DATABASE, HOSTING, MODEL, SECOND_LOOK, WORKERS, option, with_settings
from app.cli.output import result, say, show
from app.errors import SetupError
from app.settings import Settings
from graders.bundled import bundled
from graders.client import Client
from graders.model.names import STARTER_MODEL
from graders.recorders.provael import provael_is_installed, record_provael
from graders.reports.layout import report_blocks, study_blocks
from graders.resources import RerunRequest
from graders.tables import Block, Table

_log = logging.getLogger("app.cli")
_DEMO_RUN, _STUDY_RUN = "demo", "demo-eai04"


@with_settings(HOSTING, WORKERS, MODEL, SECOND_LOOK)
def serve(settings: Settings) -> None:
    """Run the API, the dashboard and the workers."""
    from app.cli.hosting import hosted

    logs.configure(settings.log_format)
    # A large request makes many small objects and no cycles, so frequent collection only costs.
    gc.set_threshold(50_000)
    with contextlib.suppress(KeyboardInterrupt), hosted(settings) as url:
        _log.info("Dashboard: %s", url)
        if settings.needs_keys:
            _log.info("It needs an API key here; `graders keys create NAME` makes one.")
        threading.Event().wait()


@with_settings(DATABASE, MODEL)
def worker(
    settings: Settings,
    # The service has checked the model's server, and would only restart a worker that gave up.
    supervised: Annotated[bool, option("--supervised", "", hidden=True)] = False,
) -> None:
    """Run one more worker, on any machine. With --model it takes that model's jobs only."""
    from app.cli.hosting import check_graders, check_servers, stored_choice, with_running_service
    from app.db.database import Database
    from app.db.schema import migrate
    from app.runtime.ollama import ollama_on_demand
    from app.worker.loop import run_worker

    logs.configure(settings.log_format)
    check_graders()
    settings = with_running_service(settings)
    if settings.database_url is None:
        raise SetupError(
            f"No service is running in {settings.data_dir}; start `graders serve` first, "
            "or pass --database-url."
        )
    with contextlib.suppress(KeyboardInterrupt), Database(settings.database_url) as database:
        migrate(database)
        if not supervised:
            model, look = stored_choice(database)
            check_servers(settings, settings.model or model, look.model)
        with ollama_on_demand(settings, patience=3) as url:
            run_worker(database, settings, url)


@with_settings(HOSTING, MODEL, SECOND_LOOK)
def demo(
    settings: Settings,
    leave: Annotated[bool, option("--exit", "Stop once the report is printed.")] = False,
) -> None:
    """Serve, grade the bundled traces on the starter model, and print the report."""
    from app.cli.hosting import hosted

    if "port" not in settings.model_fields_set and _is_taken(settings):
        settings = settings.model_copy(update={"port": 0})
    with (
        contextlib.suppress(KeyboardInterrupt),
        hosted(settings, first_model=STARTER_MODEL) as url,
        _own_key(settings) as key,
        Client(url, api_key=key) as client,
    ):
        client.post_traces((bundled("datasets") / "demo.jsonl").read_bytes())
        result(f"Dashboard: {url}/runs/{_DEMO_RUN}")
        # Brings an earlier demo's verdicts up to this model and release. It reuses what it can.
        if not client.summary(_DEMO_RUN).pending:
            for with_scene in (False, True):
                client.start_rerun(RerunRequest(run=_DEMO_RUN, environment_context=with_scene))
        runs = [*_record_study(client), _DEMO_RUN]
        wait_until_graded(client, lambda: sum(client.summary(run).pending for run in runs))
        for run in runs[:-1]:
            result(f"Provael's EAI04 study: {url}/runs/{run}")
            if study := client.report(run).study:
                show(study_blocks(study))
        show(_verdicts(client))
        show(report_blocks(client.report(_DEMO_RUN)))
        if not leave:
            say(f"Still serving {url}. Add your own with `graders import FILE`. Ctrl-C stops.")
            threading.Event().wait()


@contextlib.contextmanager
def _own_key(settings: Settings) -> Iterator[str | None]:
    """Off loopback the demo needs a key like any other client. It lasts as long as the demo."""
    if not settings.needs_keys:
        yield None
        return
    from app.cli.hosting import opened_database
    from app.services.keys import Scope, create_key, revoke_key

    name = f"demo {uuid.uuid4().hex[:8]}"
    with opened_database(settings) as database:
        with database.begin() as session:
            key = create_key(session, name, Scope.WRITE)
        say("The dashboard needs an API key here; `graders keys create NAME` makes one.")
        try:
            yield key
        finally:
            with database.begin() as session:
                revoke_key(session, name)


def _record_study(client: Client) -> list[str]:
    """The run that the EAI04 study went to, if it could be recorded."""
    if not provael_is_installed():
        say("The EAI04 study is left out: it needs Python 3.12 and the `provael` extra.")
        return []
    # Its table is printed later, with the graders' columns beside it.
    with contextlib.redirect_stdout(io.StringIO()):
        recording = record_provael(["study", "eai04"])
    if recording.status:
        return []
    post_recording(client, recording, _STUDY_RUN)
    return [_STUDY_RUN]


def _is_taken(settings: Settings) -> bool:
    try:
        socket.create_server((settings.host, settings.port)).close()
    except OSError:
        return True
    return False


def _verdicts(client: Client) -> Iterator[Block]:
    rows = []
    for trace in client.traces(_DEMO_RUN):
        flip, pc_flip = trace["gradings"]["flip"], trace["gradings"]["pc_flip"]
        facts = "; ".join(fact["text"] for fact in pc_flip.get("deciding_facts", ()))
        verdicts = (grading["verdict"] or grading["state"] for grading in (flip, pc_flip))
        rows.append((trace["id"], trace.get("instruction", ""), *verdicts, facts))
    headings = ("Trace", "Instruction", "FLIP (text)", "PC-FLIP (text and scene)", "Deciding fact")
    yield Table("Each trace", headings, rows)
