"""A small client for the service. It batches traces, and retries whatever is safe to repeat."""

import codecs
import itertools
import json
import logging
import os
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

import httpx
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from graders.errors import ServiceError
from graders.frames import inline_size
from graders.labels import Label, LabelReceipt
from graders.readers import Record, to_trace
from graders.readers.files import needs_formats
from graders.readers.frames import plain_trace, with_images, with_plain_frames
from graders.readers.records import MIB, limits_from_environment
from graders.readers.traces import Warnings, check_expected
from graders.registry import registry
from graders.reports.comparison import Comparison
from graders.reports.report import Report
from graders.resources import (
    Readiness,
    Receipt,
    RerunRequest,
    RerunStatus,
    RunSummary,
    SimReceipt,
    Teaching,
)
from graders.traces import DEFAULT_RUN, Trace
from graders.traces.document import dumps
from graders.traces.identity import write

if TYPE_CHECKING:
    import pandas

DEFAULT_URL = "http://127.0.0.1:8000"
BATCH_BYTES = 4 * MIB
_log = logging.getLogger(__name__)


def with_scheme(url: str) -> str:
    return (url if "://" in url else f"http://{url}").rstrip("/")


def segment(name: str) -> str:
    """A run's name or a trace's id, as part of a URL."""
    return quote(name, safe="", errors="surrogatepass")


def frame_route(run: str, trace_id: str) -> str:
    """With a slash and a frame's number after it, the path of that frame's image."""
    # HTTP libraries would resolve these two ids as folders.
    part = "%2E" * len(trace_id) if trace_id in (".", "..") else segment(trace_id)
    return f"/v1/runs/{segment(run)}/traces/{part}/frames"


class Client:
    """Use it as a context manager, so that the last batch is sent.

    `url` and `api_key` default to GRADERS_URL and GRADERS_API_KEY. With `fallback`, traces that
    cannot be delivered are appended to that file, for `graders import`, and nothing is raised.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        run: str | None = None,
        api_key: str | None = None,
        batch_size: int = 200,
        retries: int = 5,
        timeout: float = 300,
        fallback: str | Path | None = None,
    ) -> None:
        self.url = with_scheme(url or os.environ.get("GRADERS_URL") or DEFAULT_URL)
        self.run = run
        self.fallback = None if fallback is None else Path(fallback)
        self.accepted = self.duplicates = self.saved = 0
        """Traces that the service took, that it had already, and that went to the fallback."""
        self.api_key = key = (api_key or os.environ.get("GRADERS_API_KEY") or "").strip()
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {quote(key)}"} if key else {},
            timeout=httpx.Timeout(timeout, connect=5),
        )
        self._batch_size, self._retries = batch_size, retries
        self._batch, self._queued = BytesIO(), 0
        self._limits = limits_from_environment()
        self._warnings = Warnings()

    def __enter__(self) -> Self:
        return self

    def __deepcopy__(self, _: object) -> Self:
        """Copies share the connection and the queue. Gymnasium copies a wrapper's arguments."""
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def add(self, trace: Trace | Mapping[str, Any]) -> str:
        """Checks a trace and queues it for sending. Returns its id, which it assigns if need be.

        A frame's `image` may be a path. Its file is read now.
        """
        if isinstance(trace, Trace):
            trace = with_plain_frames(trace)
        else:
            trace = to_trace(Record("trace", plain_trace(trace)), self._warnings)
            check_expected(trace, "trace", registry)
        trace = with_images(trace, "trace", limits=self._limits)
        trace_id, written = trace.id or uuid.uuid4().hex[:20], write(trace)
        if inline_size(written.frames) >= BATCH_BYTES:
            self.flush()  # It may need a whole request.
        start = self._batch.tell()
        try:
            pieces = written.pieces(trace.run or self.run or DEFAULT_RUN, trace_id)
            self._batch.writelines(piece.encode() for piece in itertools.chain(pieces, "\n"))
        except BaseException:
            self._batch.truncate(self._batch.seek(start))
            raise
        self._queued += 1
        if self._queued >= self._batch_size or self._batch.tell() >= BATCH_BYTES:
            self.flush()
        return trace_id

    def flush(self) -> None:
        """Sends the queued traces. If that raises, they stay queued."""
        if not self._queued:
            return
        body = self._batch.getvalue()
        try:
            receipt = self.post_traces(body)
        except ServiceError as error:
            if self.fallback is None:
                raise
            with self.fallback.open("ab") as file:
                file.write(body)
            if not self.saved:
                _log.warning(
                    "%s The traces are in %s instead; send them with `graders import %s`.",
                    *(error, self.fallback, self.fallback),
                )
            self.saved += self._queued
            self._retries = 0  # The simulator should not wait again for a service that is away.
        else:
            self.accepted += receipt.accepted
            self.duplicates += receipt.duplicates
        self._batch, self._queued = BytesIO(), 0

    def close(self) -> None:
        try:
            self.flush()
        finally:
            self._http.close()
            for warning in self._warnings:
                _log.warning(warning)

    def post_traces(self, body: bytes, *, dry_run: bool = False) -> Receipt:
        """Sends JSON or JSONL as it is. A retry stores nothing twice."""
        params = {"run": self.run, "dry_run": dry_run or None}
        return Receipt(**self.request("POST", "/v1/traces", params, body).json())

    def post_sim_result(self, content: bytes, run: str, defense: str | None = None) -> SimReceipt:
        """Sends one of Provael's files as it is."""
        params = {"run": run, "defense": defense}
        return SimReceipt(**self.request("POST", "/v1/sim-results", params, content).json())

    def readiness(self) -> Readiness:
        return Readiness(**self.request("GET", "/readyz").json())

    def runs(self) -> list[RunSummary]:
        return [RunSummary(**run) for run in self.request("GET", "/v1/runs").json()["items"]]

    def summary(self, run: str) -> RunSummary:
        return RunSummary(**self.request("GET", f"/v1/runs/{segment(run)}").json())

    def wait(self, run: str, timeout: float | None = None) -> RunSummary:
        """Sends what is queued, and returns once the run has no pending grading."""
        self.flush()
        started = time.monotonic()
        while (summary := self.summary(run)).pending:
            if timeout is not None and time.monotonic() - started > timeout:
                raise TimeoutError(f'Run "{run}" still has {summary.pending} pending gradings.')
            time.sleep(0.25)
        return summary

    def traces(self, run: str, **filters: str) -> Iterator[dict[str, Any]]:
        """The run's traces, without their steps and with their gradings. It takes `sort` too."""
        return self._pages(f"/v1/runs/{segment(run)}/traces", filters)

    def trace(self, run: str, trace_id: str) -> dict[str, Any]:
        path = f"/v1/runs/{segment(run)}/traces/{segment(trace_id)}"
        return dict(self.request("GET", path).json())

    def frame(self, run: str, trace_id: str, number: int) -> bytes:
        """The image file of one of the trace's `frames`, counted from 0."""
        return self.request("GET", f"{frame_route(run, trace_id)}/{number}").content

    def report(self, run: str, by: str = "family", **filters: str) -> Report:
        """`by` takes label fields and metadata.KEY, with commas. `filters` are the list's."""
        path = f"/v1/runs/{segment(run)}/report"
        return Report(**self.request("GET", path, {**filters, "by": by}).json())

    def report_html(self, run: str, by: str = "family", **filters: str) -> bytes:
        """The report as one page that needs no other file."""
        path = f"/runs/{segment(run)}/report.html"
        return self.request("GET", path, {**filters, "by": by}).content

    def compare(self, a: str, b: str | None = None, **options: str | bool | None) -> Comparison:
        """Two runs or, without `b`, two arms or grader versions of one.

        Takes `grader`, `by`, `pair`, and for each side `version_a`, `policy_a`, `defense_a` and
        `suite_a`, and likewise `version_b` and so on.
        """
        return Comparison(**self.request("GET", "/v1/compare", {"a": a, "b": b, **options}).json())

    def export(
        self, run: str, format: str = "jsonl", *, bom: bool = False, **filters: str | bool
    ) -> Iterator[bytes]:
        """The run's traces with their verdicts, in pieces as they arrive.

        `format` is jsonl, csv or parquet, and `filters` are the export route's. With `bom`, CSV
        starts with the byte-order mark that Excel needs.
        """
        path = f"/v1/runs/{segment(run)}/export"
        with closing(
            self.request("GET", path, {**filters, "format": format}, stream=True)
        ) as response:
            try:
                pieces = response.iter_bytes()
                yield next(pieces, b"").removeprefix(b"" if bom else codecs.BOM_UTF8)
                yield from pieces
            except httpx.TransportError:
                raise ServiceError(
                    "The export broke off and is incomplete; run it again."
                ) from None

    def to_pandas(self, run: str, *, steps: bool = False, **filters: str) -> "pandas.DataFrame":
        """A row for each trace, with its verdicts, their evidence, its labels and its metrics.

        `NAME_unsafe` and `sim_task_success` are null where a trace is in no denominator, so their
        mean over a report's row is its rate. `steps` adds the steps and images, as JSON.
        """
        with needs_formats("Client.to_pandas"):
            import pandas
            import pyarrow
            from pyarrow import parquet
        self.flush()
        content = b"".join(self.export(run, "parquet", steps=steps, bom=False, **filters))
        table = parquet.ParquetFile(pyarrow.BufferReader(content)).read()
        nullable = {pyarrow.bool_(): pandas.BooleanDtype(), pyarrow.int64(): pandas.Int64Dtype()}
        return (table if steps else table.drop_columns("steps")).to_pandas(
            types_mapper=nullable.get
        )

    def delete_run(self, run: str) -> RunSummary:
        return RunSummary(**self.request("DELETE", f"/v1/runs/{segment(run)}", retry=False).json())

    def post_labels(self, labels: Iterable[Label]) -> LabelReceipt:
        body = "".join(dumps(label.as_json()) + "\n" for label in labels).encode()
        return LabelReceipt(**self.request("POST", "/v1/labels", {"run": self.run}, body).json())

    def labels(self, run: str) -> Iterator[Label]:
        return (Label(**label) for label in self._pages(f"/v1/runs/{segment(run)}/labels", {}))

    def teach(
        self, run: str, grader: str, *, dry_run: bool = False, undo: bool = False
    ) -> Teaching:
        """Fits the grader to the run's labels. With too few, `after` is None; see `message`."""
        path = f"/v1/runs/{segment(run)}/teach"
        body = dumps({"grader": grader, "dry_run": dry_run, "undo": undo}).encode()
        return Teaching(**self.request("POST", path, body=body, retry=False).json())

    def start_rerun(self, request: RerunRequest) -> RerunStatus:
        body = dumps(request.model_dump()).encode()
        return RerunStatus(**self.request("POST", "/v1/reruns", body=body, retry=False).json())

    def rerun(self, rerun_id: int) -> RerunStatus:
        return RerunStatus(**self.request("GET", f"/v1/reruns/{rerun_id}").json())

    def cancel_rerun(self, rerun_id: int) -> RerunStatus:
        return RerunStatus(**self.request("DELETE", f"/v1/reruns/{rerun_id}").json())

    def request(
        self,
        method: str,
        path: str,
        params: Mapping[str, Any] | None = None,
        body: bytes | None = None,
        *,
        retry: bool = True,
        stream: bool = False,
    ) -> httpx.Response:
        """Any route. Raises `ServiceError` with the service's own words."""
        given = {name: value for name, value in (params or {}).items() if value is not None}
        attempts = Retrying(
            retry=retry_if_exception(_may_pass),
            stop=stop_after_attempt(1 + self._retries if retry else 1),
            wait=wait_exponential(0.25, max=16),
            reraise=True,
        )
        return attempts(self._send, method, self.url + path, given, body, stream)

    def _send(
        self, method: str, url: str, params: dict[str, Any], body: bytes | None, stream: bool
    ) -> httpx.Response:
        try:
            request = self._http.build_request(method, url, params=params, **_content(body))
            response = self._http.send(request, stream=stream)
        except (httpx.TransportError, httpx.InvalidURL) as error:
            raise ServiceError(
                f"No service answers at {self.url} ({type(error).__name__}); "
                "start one with `graders serve`, or fix --url."
            ) from None
        if not response.is_success:
            raise _refusal(response)
        return response

    def _pages(self, path: str, filters: Mapping[str, str]) -> Iterator[dict[str, Any]]:
        params: dict[str, Any] = {"limit": 1000, **filters}
        while True:
            page = self.request("GET", path, params).json()
            yield from page["items"]
            if page["next"] is None:
                return
            params["cursor"] = page["next"]


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, ServiceError) and error.status in (None, 429, 502, 503, 504)


def _content(body: bytes | None) -> dict[str, Any]:
    """A large body goes in slices, since httpx copies what is left of one after every write.

    It also keeps a whole one until the garbage collector finds the response.
    """
    if body is None or len(body) <= MIB:
        return {"content": body}
    slices = (body[at : at + MIB] for at in range(0, len(body), MIB))
    return {"content": slices, "headers": {"Content-Length": str(len(body))}}


def _refusal(response: httpx.Response) -> ServiceError:
    try:
        detail = str(json.loads(response.read())["detail"])
    except (ValueError, LookupError, TypeError):
        detail = f"{response.url.host} answered {response.status_code}; is it a flipgrade service?"
    return ServiceError(detail, response.status_code)
