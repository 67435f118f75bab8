"""What `graders import` would send for a path, with no service."""

import json
from contextlib import closing

from typer.testing import CliRunner

from app.cli.main import cli
from graders.importers.pipeline import Import, Upload
from graders.readers.records import DEFAULT_LIMITS

LFS_POINTER = (
    b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12345\n"
)


def gather(path, limits=DEFAULT_LIMITS, **options):
    """The traces and the warnings."""
    with closing(Upload(limits)) as upload:
        gathered = Import(limits, upload, **options)
        gathered.add(path)
        gathered.finish()
        lines = [line for batch in upload.batches() for line in batch.body.splitlines()]
        return [json.loads(line) for line in lines], list(upload.warnings)


def dry_run(*arguments):
    """What the command prints, with each run of spaces as one."""
    ran = CliRunner().invoke(cli, ["import", "--dry-run", *map(str, arguments)])
    assert ran.exit_code == 0, ran.exception
    return " ".join(ran.output.split())
