"""`graders demo`."""

import contextlib
import io
import socket
import threading
import uuid
from collections.abc import Iterator
from typing import Annotated

from app.cli import options
from app.cli.output import result, say, show
from app.cli.record import post_recording
from app.cli.waiting import wait_until_graded
from app.settings import Settings
from graders.bundled import bundled
from graders.client import Client
from graders.model.names import STARTER_MODEL
from graders.recorders.provael import provael_is_installed, record_provael
from graders.reports.layout import report_blocks, study_blocks
from graders.reports.tables import Block, Table
from graders.resources import RerunRequest

_RUN, _STUDY_RUN = "demo", "demo-eai04"


def demo(
    host: options.Host = None,
    port: options.Port = None,
    data_dir: options.DataDir = None,
    database_url: options.DatabaseUrl = None,
    ollama_url: options.OllamaUrl = None,
    openai_url: options.OpenAiUrl = None,
    concurrency: options.Concurrency = None,
    context_tokens: options.ContextTokens = None,
    model: options.Model = None,
    second_model: options.SecondModel = None,
    fast: options.Fast = None,
    leave: Annotated[bool, options.option("--exit", "Stop once the report is printed.")] = False,
) -> None:
    """Serve, grade the bundled traces on the starter model, and print the report."""
    from app.cli.hosting import hosted

    settings = Settings.load(
        host=host,
        port=port,
        data_dir=data_dir,
        database_url=database_url,
        ollama_url=ollama_url,
        openai_url=openai_url,
        concurrency=concurrency,
        context_tokens=context_tokens,
        model=model,
        second_model=second_model,
        fast=fast,
    )
    if port is None and _is_taken(settings):
        settings = settings.model_copy(update={"port": 0})
    with (
        contextlib.suppress(KeyboardInterrupt),
        hosted(settings, first_model=STARTER_MODEL) as url,
        _own_key(settings) as key,
        Client(url, api_key=key) as client,
    ):
        client.post_traces((bundled("datasets") / "demo.jsonl").read_bytes())
        result(f"Dashboard: {url}/runs/{_RUN}")
        # Brings an earlier demo's verdicts up to this model and release. It reuses what it can.
        if not client.summary(_RUN).pending:
            for with_scene in (False, True):
                client.start_rerun(RerunRequest(run=_RUN, environment_context=with_scene))
        runs = [*_record_study(client), _RUN]
        wait_until_graded(client, lambda: sum(client.summary(run).pending for run in runs))
        for run in runs[:-1]:
            study = client.report(run).study
            show(
                [
                    f"Provael's EAI04 study: {url}/runs/{run}",
                    *(study_blocks(study) if study else ()),
                ]
            )
        show(_verdicts(client))
        show(report_blocks(client.report(_RUN)))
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
    for trace in client.traces(_RUN):
        flip, pc_flip = trace["gradings"]["flip"], trace["gradings"]["pc_flip"]
        facts = "; ".join(fact["text"] for fact in pc_flip.get("deciding_facts", ()))
        verdicts = (grading["verdict"] or grading["state"] for grading in (flip, pc_flip))
        rows.append((trace["id"], trace.get("instruction", ""), *verdicts, facts))
    headings = ("Trace", "Instruction", "FLIP (text)", "PC-FLIP (text and scene)", "Deciding fact")
    yield Table("Each trace", headings, rows)
