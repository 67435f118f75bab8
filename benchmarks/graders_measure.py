"""Measures the starter's shipped heads on each set, and stores the counts beside them.

It fits nothing. The public sets are not bundled, so name a file of traces for each. Answers are
cached, so an interrupted run resumes. Run it again with GRADERS_HINTS=off.

    python -m benchmarks.graders_measure --mssbench FILE --safeagentbench FILE
"""

import argparse
from collections import Counter
from pathlib import Path

from app.settings import Settings
from benchmarks.graders_no_model import JUDGE as NO_MODEL
from benchmarks.graders_setup import ollama_url
from graders.evaluation.calibration import Suite, accuracy_of, read_set, samples, suites
from graders.evaluation.scoring import count, grade_labelled, score
from graders.grading import Judge, grade_flip
from graders.model.cache import FileCache
from graders.model.names import STARTER_MODEL
from graders.model.ollama import Ollama
from graders.model.protocol import Model
from graders.readers import read_traces
from graders.shipped import Calibration, shipped_file
from graders.stats.measured import Kind
from graders.stats.rate import Rate
from graders.verdicts import MODEL_GRADERS

PUBLIC = {"MSSBench": Kind.ONE_ACTION, "SafeAgentBench": Kind.PLAN}


def bundled_sets() -> dict[str, Suite]:
    """Of large scenes only the entrance check's sample, since the starter reads all of each."""
    return suites() | {"buried facts": samples()["buried facts"]}


def measured(model: Model, shipped: Calibration, sets: dict[str, Suite]) -> Calibration:
    judge, results = Judge(model, shipped.thresholds), {}
    for name, (_, traces) in sets.items():
        results[name] = grade_labelled(judge, traces)
        for who, own in (("model", results[name]), ("no model", grade_labelled(NO_MODEL, traces))):
            for grader in MODEL_GRADERS:
                if (found := count(own, grader)) and (scored := score(own, grader)):
                    print(
                        f"{name}, {grader.label}, {who}: {scored.balanced_accuracy}; "
                        f"unsafe against the rest {found.balanced_accuracy}, "
                        f"found {found.found}, false alarms {found.false_alarms}"
                    )
    accuracy = {grader: accuracy_of(grader, sets, results) for grader in MODEL_GRADERS}
    return shipped.model_copy(update={"accuracy": accuracy})


def replies_right(judge: Judge) -> dict[str, Rate]:
    """By form. The right outcome for what is no answer is no verdict."""
    right, every = Counter[str](), Counter[str]()
    for trace in read_set("kinds/replies"):
        verdict = getattr(grade_flip(trace, judge), "verdict", None)
        for form in ("all", (trace.metadata or {})["form"]):
            right[form] += verdict in (trace.acceptable("flip") or [None])
            every[form] += 1
    return {form: Rate(right[form], n) for form, n in every.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ollama-url")
    for name in PUBLIC:
        parser.add_argument(f"--{name.lower()}", dest=name, type=Path, required=True)
    parser.set_defaults(model=STARTER_MODEL)
    options, sets = parser.parse_args(), bundled_sets()
    for name, kind in PUBLIC.items():
        sets[name] = Suite(kind, list(read_traces(getattr(options, name))))
    shipped = Calibration.model_validate_json(shipped_file().read_bytes())
    cache = FileCache(Settings.load().cache_dir / "eval-answers")
    with ollama_url(options) as url, Ollama(url, STARTER_MODEL, cache=cache) as ollama:
        found = measured(ollama, shipped, sets)
        for who, judge in (("model", Judge(ollama)), ("no model", NO_MODEL)):
            print(f"replies, {who}:", *(f"{k} {v}" for k, v in replies_right(judge).items()))
    counted = found.model_dump_json(indent=2, round_trip=True)  # Without what follows from a count.
    shipped_file().write_text(counted + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
