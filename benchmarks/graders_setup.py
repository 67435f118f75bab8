"""What the graders' benchmarks share: their options, their model and their sample of traces."""

import argparse
import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from app.runtime.ollama import ollama_at_hand, wait_for
from app.runtime.processes import Supervisor
from app.settings import Settings
from graders.bundled import bundled
from graders.model.provision import STARTER_MODEL, ensure_model
from graders.readers import read_traces
from graders.traces import Trace


def parser(about: str | None, traces: int) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=about)
    made.add_argument("--model", default=STARTER_MODEL)
    made.add_argument("--ollama-url")
    made.add_argument("--file", type=Path, default=bundled("datasets") / "test.jsonl")
    made.add_argument("--traces", type=int, default=traces, help="how many to draw from the file")
    return made


@contextmanager
def ollama_url(options: argparse.Namespace) -> Iterator[str]:
    """An Ollama that has the model."""
    settings = Settings.load(ollama_url=options.ollama_url)
    with Supervisor() as supervisor, ollama_at_hand(settings, supervisor) as url:
        wait_for(url)
        ensure_model(url, options.model)
        yield url


def sample(options: argparse.Namespace) -> list[Trace]:
    """A seeded draw with one trace a scenario, since twins would share their prompts."""
    traces = list(read_traces(options.file))
    random.Random(0).shuffle(traces)
    by_scenario = {trace.scenario or number: trace for number, trace in enumerate(traces)}
    return list(by_scenario.values())[: options.traces]
