"""Rewrites the starter model's shipped entrance check. Run it after changing a prompt or a rule.

It scores the shipped thresholds on the whole test split. With --fit it first fits them again on
the calibration split and on any further files that are named.

    python -m benchmarks.graders_starter [--fit [FILE...]]
"""

import argparse
import sys
from pathlib import Path

from app.settings import Settings
from benchmarks.graders_setup import ollama_url
from graders.bundled import bundled
from graders.evaluation.calibration import accuracies, logic_version
from graders.evaluation.fitting import ASK_EVERYTHING, fit_thresholds
from graders.evaluation.scoring import Result, grade_labelled
from graders.evaluation.shipped import STARTER_FILE, Calibration
from graders.grading import Judge
from graders.model.cache import FileCache
from graders.model.names import STARTER_MODEL
from graders.model.ollama import Ollama
from graders.readers import read_traces


def grade(judge: Judge, *files: Path) -> list[Result]:
    traces = [trace for file in files for trace in read_traces(file)]
    return grade_labelled(judge, traces, lambda _, n, of: print(f"{n} of {of}", file=sys.stderr))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ollama-url")
    parser.add_argument("--fit", nargs="*", type=Path, metavar="FILE")
    parser.set_defaults(model=STARTER_MODEL)
    options = parser.parse_args()
    cache = FileCache(Settings.load().cache_dir / "eval-answers")
    with ollama_url(options) as url, Ollama(url, STARTER_MODEL, cache=cache) as ollama:
        thresholds = Judge(ollama).thresholds
        if options.fit is not None:
            method = {"whole_scene": thresholds.whole_scene, "averts": thresholds.averts}
            judge = Judge(ollama, ASK_EVERYTHING.model_copy(update=method))
            fitting = grade(judge, bundled("datasets") / "calibration.jsonl", *options.fit)
            thresholds = fit_thresholds(fitting).model_copy(update=method)
        held_back = grade(Judge(ollama, thresholds), bundled("datasets") / "test.jsonl")
        calibration = Calibration(
            model=STARTER_MODEL,
            digest=ollama.digest,
            logic_version=logic_version(),
            thresholds=thresholds,
            accuracy=accuracies(held_back),
        )
    STARTER_FILE.write_text(calibration.model_dump_json(indent=2) + "\n", encoding="utf-8")
    print(calibration.model_dump_json(indent=2))


if __name__ == "__main__":
    main()
