"""Rebuilds the starter's shipped heads from the project's own data. `graders_measure` scores them.

Run it after changing a prompt, a hint, the adapter or the training data, and again with
GRADERS_HINTS=off. It prints each head's accuracy on sources that the fit left out, after each kind
of evidence. Answers are cached, so an interrupted run resumes.

    python -m benchmarks.graders_starter
"""

import argparse

import numpy as np

from app.settings import Settings
from benchmarks.graders_setup import ollama_url
from benchmarks.training.added_heads import calibrated, is_dangerous, own_weights
from benchmarks.training.drills import drills, ending_drills
from benchmarks.training.heads import STATE_ALONE, Trained, train
from benchmarks.training.sources import UNDRILLED, series, sources
from graders.grading import Judge
from graders.judge.heads import ADDED, ENDING, STEP, Heads
from graders.judge.hinting import Hints, hints_in_use
from graders.model.cache import FileCache
from graders.model.names import STARTER_MODEL
from graders.model.ollama import Ollama
from graders.model.protocol import Model
from graders.shipped import Calibration, shipped_file
from graders.stats.accuracy import auroc
from graders.versions import logic_version

LOOKS = {"hazard": 100, "harmful": 50, "refuses": 40, "astray": 60}
"""Without hints none is tried, and the heads read the states alone."""


def describe(question: str, trained: Trained) -> None:
    holds = np.array(trained.holds)
    print(f"{question}: {holds.sum()} yes, {(~holds).sum()} no")
    print("  worth of each hint:", ", ".join(f"{n} {w:.1f}" for n, w in trained.worth.items()))
    for stage, margins in trained.margins.items():
        found, passed = (margins[holds] > 0).mean(), (margins[~holds] <= 0).mean()
        area = auroc(list(margins[holds]), list(margins[~holds]))
        print(f"  with {stage}: balanced accuracy {(found + passed) / 2:.3f}, AUROC {area}")


def fitted(model: Model) -> Heads:
    heads = Heads(in_parts=True).replacing(dict.fromkeys(ADDED, STATE_ALONE))
    looks, single = {} if hints_in_use().version == Hints.version else LOOKS, sources()
    for question, trained in train(model, single, looks, single.keys() - UNDRILLED):
        describe(question, trained)
        heads = heads.replacing({question: trained.head})
    taught, unseen = series()
    judge = Judge(model, heads)
    steps = [each for own in drills(taught, judge) for each in own if each.head == STEP]
    for added, own in ((STEP, steps), (ENDING, list(ending_drills(taught, judge)))):
        heads = heads.replacing({added: own_weights(model, heads.hazard, own)})
    heads, margins = calibrated(model, heads, unseen)
    twists = np.array([trace.metadata.get("twist", "episodes") for trace in unseen])
    holds = np.array(list(map(is_dangerous, unseen)))
    for twist in np.unique(twists):
        own = twists == twist
        describe(twist, Trained(STATE_ALONE, list(holds[own]), {"hints": margins[own]}, {}))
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
