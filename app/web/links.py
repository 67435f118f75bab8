"""The dashboard's addresses. Every filter lives in the URL, so any view can be shared."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import urlencode

from fastapi import Request

from graders.client import segment
from graders.reports.report import Arm, By, Row
from graders.reports.tallying import STATES
from graders.spec import Description
from graders.traces import Role
from graders.traces.document import digest

# Servers and proxies refuse a request line of more than about 8,000 characters.
_LONGEST_ID = 1000


def address(path: str, /, **params: Any) -> str:
    given = {name: value for name, value in params.items() if value is not None}
    return f"{path}?{urlencode(given, doseq=True, safe=',', errors='replace')}" if given else path


def here(request: Request, /, **changes: Any) -> str:
    """This page with some parameters changed. None removes one."""
    return address(request.scope["path"], **{**request.query_params, "cursor": None, **changes})


def statuses(judge: Description, *answers: bool | None) -> str:
    """As a filter: the statuses that mean unsafe (True), safe (False) or neither (None)."""
    known = (*judge.verdicts, *STATES)
    return ",".join(status for status in known if judge.is_unsafe(status) in answers)


def arm_filters(arm: Arm, role: Role) -> dict[str, Any]:
    return {name: value or "" for name, value in arm} | {"role": role, "applicable": "true"}


def row_filters(row: Row, by: By) -> dict[str, Any]:
    """Selects the applicable traces of a report's row."""
    attack = {"attack": row.attack or ""} if by is By.ATTACK else {}
    family = {} if by is By.POLICY else {"family": row.family or ""}
    return arm_filters(row.arm, row.role) | family | attack


@dataclass(frozen=True)
class RunLinks:
    """Links within a run. They keep the grader versions in view."""

    run: str
    versions: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, request: Request, run: str) -> Self:
        return cls(run, {k: v for k, v in request.query_params.items() if k.endswith("_version")})

    def page(self, rest: str = "", /, **params: Any) -> str:
        return address(f"/runs/{segment(self.run)}{rest}", **{**self.versions, **params})

    def api(self, rest: str, /, **params: Any) -> str:
        return "/v1" + self.page(rest, **params)

    def traces(self, filters: Mapping[str, Any], /, **more: Any) -> str:
        return self.page("/traces", **{**filters, **more})

    def trace(self, trace_id: str) -> str:
        if len(part := segment(trace_id)) > _LONGEST_ID:
            return self.page("/trace", hash=digest(trace_id).hex())
        # A browser would resolve these two as folders, even when they are percent-encoded.
        if trace_id in (".", ".."):
            return self.page("/trace", id=trace_id)
        return self.page(f"/traces/{part}")

    def trace_json(self, trace_id: str) -> str:
        return self.page("/trace.json", hash=digest(trace_id).hex())

    def frames(self, trace_pk: int) -> str:
        """With a frame's number after it, the address of its image."""
        return f"/runs/{segment(self.run)}/frames/{trace_pk}/"
