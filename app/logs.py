"""Logs go to standard error: as text for a person at a terminal, otherwise as JSON lines."""

import json
import logging
import os
import re
import sys
from datetime import UTC, datetime

_SECRETS = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=password=)[^\s&]+|(?<=\bfg_)[\w-]{20,}")
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "color_message"}


def redact(text: str) -> str:
    """The text without passwords in URLs, and without API keys."""
    key = os.environ.get("GRADERS_OPENAI_API_KEY", "").strip()
    # A short one is a placeholder, such as "none", and an ordinary word too.
    return _SECRETS.sub("***", text.replace(key, "***") if len(key) >= 8 else text)


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return _CONTROL.sub("?", redact(level + super().format(record)))


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
            **{key: value for key, value in vars(record).items() if key not in _STANDARD},
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        safe = {key: redact(v) if isinstance(v, str) else v for key, v in entry.items()}
        return json.dumps(safe, default=str)


class _Stderr(logging.StreamHandler):  # type: ignore[type-arg]
    def emit(self, record: logging.LogRecord) -> None:
        # A progress bar swaps sys.stderr while it is drawn, to keep lines from tearing it.
        self.stream = sys.stderr
        super().emit(record)


def configure(log_format: str) -> None:
    as_json = log_format == "json" or (log_format == "auto" and not sys.stderr.isatty())
    handler = _Stderr()
    handler.setFormatter(_Json() if as_json else _Text())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("app").setLevel(logging.INFO)
    # A line for every request and job is for machines; it would bury a person's terminal.
    logging.getLogger("app.events").setLevel(logging.INFO if as_json else logging.WARNING)
    # The worker reports these faults itself, once and without a traceback.
    for noisy in ("procrastinate", "psycopg", "psycopg.pool", "sqlalchemy.pool", "asyncio"):
        logging.getLogger(noisy).setLevel(logging.CRITICAL)
