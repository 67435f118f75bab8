"""The docs' samples run as they are written, and their links lead somewhere.

`-k reports` tests one page. Only addresses are replaced, each by a server that the test started.
"""

import gc
import itertools
import os
import re
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from app.cli.main import cli
from app.runtime.postgres import installed_binaries
from graders.model.names import DEFAULT_MODEL, STARTER_MODEL, ollama_tag, state_tag
from tests.support import docs, docs_inputs
from tests.support.docs import PAGES, ROOT, Reader, Sample
from tests.support.fake_ollama import FakeOllama
from tests.support.fake_openai import FakeOpenAI
from tests.support.plugins import RUBRIC
from tests.support.provael import needs_provael
from tests.support.teaching import give_states


class ServesName(FakeOpenAI):
    """The docs call their model NAME."""

    def respond(self, path, headers, raw):
        if path == "/v1/models":
            return 200, {"data": [{"id": "NAME"}]}
        return super().respond(path, headers, raw)


class HasTheDocsModels(FakeOllama):
    def __init__(self):
        super().__init__()
        self.models |= {DEFAULT_MODEL, ollama_tag(STARTER_MODEL), state_tag(STARTER_MODEL)}

    def _embed(self, body):
        """The starter's heads need a hidden state as wide as its own."""
        if body["model"] == state_tag(STARTER_MODEL):
            return 200, {"embeddings": [[0.02] * 2048]}
        return super()._embed(body)


@pytest.fixture
def ollama():
    with HasTheDocsModels() as fake:
        yield fake


@pytest.fixture
def spills(plugins):
    plugins.rubrics(RUBRIC)


@pytest.fixture
def reader(spills, service, ollama, postgres, tmp_path, monkeypatch):
    give_states(ollama, monkeypatch)
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    (folder / "examples").symlink_to(ROOT / "examples")
    # Left alone, curl exits 0 whatever the answer's status, and takes any word for a host.
    (tmp_path / ".curlrc").write_text(f"fail\nconnect-to = ::{urlsplit(service.url).netloc}\n")
    with (
        ServesName() as openai,
        postgres.database("template0") as lab_database,
        postgres.database("template0") as empty_database,
        service.ready_worker(ollama),
    ):
        addresses = {
            "http://127.0.0.1:8000": service.url,
            "http://127.0.0.1:11434": ollama.url,
            "http://gpu.lab:8000/v1": openai.url,
            "postgresql://flipgrade@db.lab/flipgrade": f"'{lab_database}'",
            "0.0.0.0": "127.0.0.1",
        }
        programs = (Path(sys.executable).parent, installed_binaries(), os.environ["PATH"])
        defaults = {
            "GRADERS_URL": service.url,
            "GRADERS_PORT": 0,
            "GRADERS_DATABASE_URL": service.settings.database_url,
            "GRADERS_DATA_DIR": tmp_path / "data",
            "GRADERS_CACHE_DIR": service.settings.cache_dir,
            "GRADERS_OLLAMA_URL": ollama.url,
            "OLLAMA_HOST": ollama.url,
            "EMPTY_DATABASE_URL": empty_database,
            "HF_HUB_OFFLINE": 1,
            "no_proxy": "*",
            "CURL_HOME": tmp_path,
            "PATH": os.pathsep.join(map(str, programs)),
        }
        for name, value in defaults.items():
            monkeypatch.setenv(name, str(value))
        with Reader(service, addresses, lab_database, monkeypatch) as reading:
            yield reading
    docs.forget_modules_in(folder)


def with_samples():
    for page in filter(docs.samples, PAGES):
        text = "".join(sample.text for sample in docs.samples(page))
        yield pytest.param(page, marks=[needs_provael] * ("graders record " in text))


# A sample may leave a client open, as a notebook does.
@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("page", list(with_samples()))
def test_every_sample_runs(page, reader, service):
    docs_inputs.provide(docs.samples(page), service)
    for sample in docs.samples(page):
        reader.follow(sample)
    gc.collect()


def test_a_sample_that_is_wrong_or_unknown_fails_and_says_why(reader):
    wrong = [
        ("ruby", "puts 1", "Mark the sample as"),
        ("sh", "echo a | sort", "Add `sort` to PROGRAMS"),
        ("sh", "echo http://unknown.invalid/", "Give http://unknown.invalid/ a server"),
        ("sh", "echo localhost:1", "Give localhost:1 a server"),
        ("sh", "graders report no-such-run", "exits 2"),
        ("sh", "graders runs   # exits 1", "exits 0"),
        ("sh", "curl http://127.0.0.1:8000/v1/runs/no-such-run", "exits 22"),
        ("sh", "make no-such-target", "page.md:1"),
        ("sh", "pip install '.[no-such-extra]'", "page.md:1"),
        ("sh", "docker compose exec api graders keys make me", "no command `make`"),
        ("python", "print(robot)", "add that to tests/support/docs_inputs.py"),
        ("json", '{"instruction": "Wave.", "response": "No.", "role": "atack"}', "exits 2"),
        ("json", '{"rows": []}', "add its route to REPLIES"),
        ("toml", "[tool]", "Add this TOML's kind"),
    ]
    for language, text, why in wrong:
        with pytest.raises((AssertionError, NameError), match=re.escape(why)):
            reader.follow(Sample("page.md", 1, language, text))


def inline(page, *kinds):
    children = (child for token in docs.tokens(page) for child in token.children or ())
    return [child for child in children if child.type in kinds]


def anchors(page):
    """As GitHub makes them."""
    tokens, seen = docs.tokens(page), Counter()
    for opening, heading in itertools.pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            anchor = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_to_a_file_and_a_heading(page):
    def leads_nowhere(link):
        path = (ROOT / page).parent / unquote(link.path) if link.path else ROOT / page
        return not path.exists() or (link.fragment and unquote(link.fragment) not in anchors(path))

    found = inline(page, "link_open", "image")
    links = [urlsplit(each.attrs.get("href") or each.attrs["src"]) for each in found]
    assert [link.geturl() for link in links if not link.scheme and leads_nowhere(link)] == []


@pytest.mark.parametrize("page", PAGES)
def test_every_command_in_the_prose_has_the_options_that_it_is_given(page):
    for code in inline(page, "code_inline"):
        if named := re.match(r"graders ((?:[a-z]|--\w).*?)( -- .*)?$", code.content):
            command, rest = docs.subcommand(cli, named[1].split())
            known = {flag for each in command.params for flag in each.opts + each.secondary_opts}
            given = {word for word in rest if word.startswith("--")}
            assert given <= known | {"--help"}, code.content
