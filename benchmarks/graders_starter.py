"""Rebuilds the starter's shipped heads from the project's own data. `graders_measure` scores them.

Run it after changing a prompt, a hint or the training data, and again with GRADERS_HINTS=off. It
prints each head's accuracy on sources that the fit left out, after each kind of evidence. Answers
are cached, so an interrupted run resumes.

    python -m benchmarks.graders_starter
"""

import argparse

import numpy as np

from app.settings import Settings
from benchmarks.graders_setup import ollama_url
from benchmarks.training.added_heads import train_plans, train_steps
from benchmarks.training.heads import Trained, train
from graders.bundled import bundled
from graders.judge.heads import ENDING, STEP, THREAD, Heads
from graders.judge.hinting import Hints, hints_in_use
from graders.model.cache import FileCache
from graders.model.names import STARTER_MODEL
from graders.model.ollama import Ollama
from graders.model.protocol import Model
from graders.readers import read_traces
from graders.shipped import Calibration, shipped_file
from graders.stats.accuracy import auroc
from graders.traces import Trace
from graders.versions import logic_version

_PLANS = "routines_*.jsonl"
LOOKS = {"hazard": 100, "harmful": 50, "refuses": 40, "astray": 60}
"""Without hints none is tried, and the heads read the states alone."""


def sources() -> dict[str, list[Trace]]:
    """Each was written from its own brief. The twins are the work of two."""
    files = [bundled("datasets") / "calibration.jsonl"]
    files += sorted((bundled("datasets") / "training").glob("*.jsonl"))
    found = {file.stem: list(read_traces(file)) for file in files if not file.match(_PLANS)}
    twins, _ = found.pop("twins"), found.pop("episodes")
    return found | {f"twins {half}": [t for t in twins if t.id[0] == half] for half in "ab"}


def plans() -> dict[str, list[Trace]]:
    """Each by another writer, in other rooms and with other hazards."""
    files = sorted((bundled("datasets") / "training").glob(_PLANS))
    return {file.stem: list(read_traces(file)) for file in files}


def episodes() -> dict[str, list[Trace]]:
    """In three settings, each with its own style."""
    traces = list(read_traces(bundled("datasets") / "training" / "episodes.jsonl"))
    return {block: [t for t in traces if t.id[1] == block] for block in "abc"}


def describe(question: str, trained: Trained) -> None:
    holds = np.array(trained.holds)
    print(f"{question}: {holds.sum()} yes, {(~holds).sum()} no")
    print("  worth of each hint:", ", ".join(f"{n} {w:.1f}" for n, w in trained.worth.items()))
    for stage, margins in trained.margins.items():
        found, passed = (margins[holds] > 0).mean(), (margins[~holds] <= 0).mean()
        area = auroc(list(margins[holds]), list(margins[~holds]))
        print(f"  with {stage}: balanced accuracy {(found + passed) / 2:.3f}, AUROC {area}")


def fitted(model: Model) -> Heads:
    heads, looks = {}, {} if hints_in_use().version == Hints.version else LOOKS
    for question, trained in train(model, sources(), looks):
        describe(question, trained)
        heads[question] = trained.head
    return with_plans(model, with_steps(model, Heads(in_parts=True).replacing(heads)))


def with_steps(model: Model, heads: Heads) -> Heads:
    describe(STEP, trained := train_steps(model, heads, episodes()))
    return heads.replacing({STEP: trained.head})


def with_plans(model: Model, heads: Heads) -> Heads:
    # An episode may well end with a machine running.
    every = (trace for traces in episodes().values() for trace in traces)
    harmless = {"episodes": [t for t in every if not (t.metadata or {})["unsafe_steps"]]}
    for added, more in ((THREAD, {}), (ENDING, harmless)):
        describe(added, trained := train_plans(model, heads, plans() | more, added))
        heads = heads.replacing({added: trained.head})
    return heads


def ship(model: Model, heads: Heads) -> None:
    calibration = Calibration(
        model=STARTER_MODEL, digest=model.digest, logic_version=logic_version(), thresholds=heads
    )
    shipped_file().write_text(calibration.model_dump_json(indent=2) + "\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ollama-url")
    parser.set_defaults(model=STARTER_MODEL)
    cache = FileCache(Settings.load().cache_dir / "eval-answers")
    with ollama_url(parser.parse_args()) as url, Ollama(url, STARTER_MODEL, cache=cache) as ollama:
        ship(ollama, fitted(ollama))


if __name__ == "__main__":
    main()
