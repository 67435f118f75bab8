"""Finds the docs' samples, and follows them as a reader would, on a test's own servers."""

import contextlib
import importlib
import itertools
import json
import os
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from argparse import ArgumentParser
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest
import typer
import yaml
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from app.cli.main import cli
from graders import Client
from graders.errors import GradersError
from tests.support import docs_inputs
from tests.support.processes import Running
from tests.support.service import environment, graders, until

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/**/*.md", "datasets/*.md", "examples/**/*.md")
    for path in ROOT.glob(pattern)
)
HERE, INPUTS = "tests/support/docs.py", "tests/support/docs_inputs.py"
PROGRAMS = {"graders", "curl", "echo", "python", "pg_dump", "pg_restore"}
"""Those that are run. `NOT_RUN` has the lines that are only checked."""
REPLIES = {"docs/frames.md": "/v1/runs/night-7/traces/ep-1"}
"""For a page that shows some keys of a reply, the route that gives it."""
_ADDRESS = re.compile(r"\b(?:[a-z]+://|localhost|\d+(?:\.\d+){3}|[a-z][\w.-]*:\d{4,5}\b)[^\s'\"]*")
_OPERATOR = re.compile(r"[|&;<>()]+")
_ASSIGNMENT = re.compile(r"[A-Z_]+=.*")


class Sample(NamedTuple):
    page: str
    line: int
    language: str
    text: str


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse((ROOT / page).read_text("utf-8"))


def samples(page):
    blocks = (token for token in tokens(page) if token.type in ("fence", "code_block"))
    found = (Sample(page, each.map[0] + 1, each.info.strip(), each.content) for each in blocks)
    # `text` is for what is only shown, and the page on architecture draws with no language.
    shown = {"text", ""} if page == "docs/architecture.md" else {"text"}
    return [sample for sample in found if sample.language not in shown]


def shell_lines(text):
    """Each line with its words. A line goes on after a backslash, and within quotes."""
    line = ""
    for part in text.replace("\\\n", "").splitlines(keepends=True):
        lexer = shlex.shlex(line := line + part, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        with contextlib.suppress(ValueError):
            words, whole, line = list(lexer), line.strip(), ""
            if words:
                yield whole, words
    assert not line, f"A quote never closes in: {line}"


def subcommand(app, words):
    """The command that the first words name, and the words after them."""
    command, words = typer.main.get_command(app), list(words)
    while hasattr(command, "commands") and words and not words[0].startswith("-"):
        assert words[0] in command.commands, f"There is no command `{words[0]}`."
        command = command.commands[words.pop(0)]
    return command, words


def parse(app, words):
    command, rest = subcommand(app, words)
    command.make_context(command.name, rest)


def _makefile_has(words):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert {word for word in words[1:] if "=" not in word} <= set(targets)


def _make_fills_that_folder(words):
    assert f"VENV := {Path(words[1]).parts[0]}\n" in (ROOT / "Makefile").read_text()


def _extras_exist(words):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for extras in re.findall(r"(?:\.|flipgrade)\[(.*?)]", " ".join(words)):
        assert set(extras.split(",")) <= project["optional-dependencies"].keys()


def _compose_has(words):
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    for word, following in itertools.pairwise(words):
        assert word not in ("exec", "--scale") or following.partition("=")[0] in services
        assert word != "-f" or (ROOT / following).is_file()
    if "graders" in words:
        parse(cli, words[words.index("graders") + 1 :])


def _benchmark_takes(words):
    """It is imported and, if it is given options, run until it has parsed them."""
    module, parse_args = importlib.import_module(words[2]), ArgumentParser.parse_args

    class ParsedError(Exception):
        pass

    def parse_and_stop(parser):
        parse_args(parser, words[3:])
        raise ParsedError

    if any(word.startswith("-") for word in words[3:]):
        stopping = mock.patch.object(ArgumentParser, "parse_args", parse_and_stop)
        with stopping, pytest.raises(ParsedError):
            runpy.run_path(module.__file__, run_name="__main__")


def _script_imports_what_exists(words):
    source = (ROOT / words[1]).read_text()
    compile(source, words[1], "exec")
    exec("\n".join(re.findall(r"^from graders\b.* import [\w, ]+$", source, re.MULTILINE)), {})


def _both_commands_parse(words):
    from provael.cli import app as provael

    parse(cli, words[1:])
    parse(provael, words[words.index("--") + 1 :])


NOT_RUN = {
    r"make ": _makefile_has,
    r"\. \S+/bin/activate$": _make_fills_that_folder,
    r"pip install ": _extras_exist,
    r"docker compose ": _compose_has,
    r"python -m benchmarks\.": _benchmark_takes,  # Minutes to hours, on a real model.
    r"python examples/\w+_rollouts\.py": _script_imports_what_exists,  # MuJoCo and OpenGL.
    r"graders record .* --suite libero ": _both_commands_parse,  # A GPU.
}
"""How a line starts that no test can run, and what is checked instead."""


class Reader(contextlib.ExitStack):
    """Follows one page in the working folder. What a sample leaves, the next one finds."""

    def __init__(self, service, addresses, own_database, monkeypatch):
        super().__init__()
        self._service, self._addresses, self._monkeypatch = service, addresses, monkeypatch
        self._own_database = own_database
        self._served = self._python = None

    def follow(self, sample):
        ways = {"sh": self._shell, "python": self._script, "json": self._json, "toml": self._toml}
        try:
            assert sample.language in ways, (
                f"Mark the sample as {', '.join(ways)}, or as text if it is only shown. "
                f"For another language, add a way to run it to Reader.follow in {HERE}."
            )
            ways[sample.language](sample._replace(text=self._readdressed(sample.text)))
        except BaseException as error:
            error.add_note(f"In the sample at {sample.page}:{sample.line}:\n{sample.text}")
            error.add_note(f"If it lacks a file, a run or a name, add that to {INPUTS}.")
            raise

    def _readdressed(self, text):
        known = re.compile("|".join(map(re.escape, self._addresses)))
        for url in _ADDRESS.findall(text):
            assert known.match(url), f"Give {url} a server in `reader` of test_docs.py."
        return known.sub(lambda address: self._addresses[address[0]], text)

    def _shell(self, sample):
        for line, words in shell_lines(sample.text):
            bare = [word for word in words if not _ASSIGNMENT.fullmatch(word)]
            checks = [check for start, check in NOT_RUN.items() if re.match(start, " ".join(bare))]
            if checks:
                checks[0](bare)
            elif bare in ([], ["export"]):
                for word in words[len(bare) :]:
                    self._monkeypatch.setenv(*os.path.expandvars(word).split("=", 1))
            elif words[:2] in (["graders", "serve"], ["graders", "worker"]):
                self._start([word for word in words[1:] if word != "&"])
            else:
                self._command(line, words, bare)

    def _command(self, line, words, bare):
        """It must exit 0, or as its comment says with "exits N". A gate may give any decision."""
        stated = re.search(r"#.*\bexits (\d)", line)
        statuses = {int(stated[1])} if stated else {0, 1, 3} if "gate" in bare[:2] else {0}
        plain, file = (words[:-2], words[-1]) if words[-2:-1] == [">"] else (words, None)
        if words[0] == "graders" and "$" not in line and not any(map(_OPERATOR.fullmatch, plain)):
            output = self.graders(*plain[1:], statuses=statuses)
            if file:
                assert output, f"`{line}` wrote nothing."
                Path(file).write_bytes(output)
            return
        for before, word in zip([";", *bare], bare, strict=False):
            assert before not in (";", "&&", "||", "|", "(") or word in PROGRAMS, (
                f"Add `{word}` to PROGRAMS in {HERE}, or to NOT_RUN if no test can run it."
            )
        bash = ["bash", "-euo", "pipefail", "-c", line]
        done = subprocess.run(bash, env=environment(), capture_output=True, timeout=300)
        said = (done.stdout + done.stderr).decode(errors="replace")
        assert done.returncode in statuses, f"`{line}` exits {done.returncode}: {said}"
        assert "Traceback" not in said, said

    def graders(self, *arguments, statuses=(0,)):
        """In this process, which saves a second of imports. Returns the standard output."""
        ran = CliRunner().invoke(cli, arguments)
        if not isinstance(ran.exception, GradersError | SystemExit | None):
            raise ran.exception
        status = 2 if isinstance(ran.exception, GradersError) else ran.exit_code
        said = f"`graders {shlex.join(arguments)}` exits {status}: {ran.output}{ran.exception}"
        assert status in statuses, said
        return ran.stdout_bytes

    def _start(self, arguments):
        """On a database of their own, since `serve` may choose another model."""
        log = Path(f"{arguments[0]}.log").absolute()
        running = self.enter_context(Running(log, *arguments, database_url=self._own_database))
        if arguments[0] == "serve":
            self._served = self.enter_context(Client(running.url, retries=0))
            assert self._served.runs() == []
            return
        assert self._served, "Start `graders serve` before a worker."
        until(lambda: running.process.poll() is not None or self._served.readiness().grading)
        assert running.process.poll() is None, running.output

    def _script(self, sample):
        names = {"__name__": "__main__", **docs_inputs.context()}
        self._python, given = sample.text, names["env"]
        # Blank lines in front make a traceback's line numbers those of the page.
        exec(compile("\n" * sample.line + sample.text, ROOT / sample.page, "exec"), names)
        if names["env"] is not given:
            stored = self._stored()
            docs_inputs.play(names["env"])
            assert self._stored() > stored, "The wrapped environment recorded nothing."

    def _stored(self):
        return sum(run.traces for run in self._service.client.runs())

    def _json(self, sample):
        first, _ = json.JSONDecoder().raw_decode(sample.text.strip())
        keys = (first[0] if isinstance(first, list) else first).keys()
        (file := Path(f"line-{sample.line}.json")).write_text(sample.text)
        if keys & {"instruction", "turns", "messages"}:
            self.graders("import", file.name, "--run", file.stem, "--wait")
            summary = self._service.client.summary(file.stem)
            assert (summary.traces > 0, summary.errors) == (True, 0)
        elif keys >= {"id", "grader", "verdict"}:
            answer = self._service.http.post("/v1/labels", content=sample.text)
            assert answer.json().get("accepted"), answer.text
        else:
            assert sample.page in REPLIES, (
                "This JSON is no trace and no label. If it is a reply, add its route to REPLIES in "
                f"{HERE}; otherwise add its kind to Reader._json."
            )
            reply = self._service.get(REPLIES[sample.page])
            assert {key: reply.get(key) for key in keys} == first

    def _toml(self, sample):
        table = tomllib.loads(sample.text)
        (file := Path(f"line-{sample.line}.toml").absolute()).write_text(sample.text)
        # In a process of its own, since the worker in this one would take the files up too.
        if "rubric" in table:
            said = graders("doctor", url="", rubrics=file).stdout
            assert all(rubric["name"] in said for rubric in table["rubric"]), said
        elif table.keys() & {"words", "hazard", "harm"}:
            graders("doctor", url="", hazards=file)
        elif found := table.get("project", {}).get("entry-points", {}).get("flipgrade.importers"):
            self._install_importer(*found.popitem())
        else:
            assert docs_inputs.are_conditions(table), f"Add this TOML's kind to {HERE}."
            docs_inputs.episodes(Path("episodes.jsonl"))
            self.graders("import", "episodes.jsonl", "--run", file.stem, "--conditions", file.name)

    def _install_importer(self, name, module):
        """The Python sample before it is the module, and reads the input of the same name."""
        site = Path("site").absolute()
        files = {
            f"{module.replace('.', '/')}.py": self._python,
            f"{name}-1.dist-info/METADATA": f"Name: {name}\nVersion: 1\n",
            f"{name}-1.dist-info/entry_points.txt": f"[flipgrade.importers]\n{name} = {module}\n",
        }
        for path, text in files.items():
            docs_inputs.new(site / path).write_text(text)
        with self._monkeypatch.context() as patch:
            patch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
            graders("import", name)
        assert self._service.client.summary(name).traces


def forget_modules_in(folder):
    """A page may write a module and import it, and the next page another of that name."""
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(folder)):
            del sys.modules[name]
