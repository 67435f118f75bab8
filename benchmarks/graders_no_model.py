"""What the graders score with no model, to set beside each accuracy.

Every answer is 50:50 and there is no hidden state, so the usual heads weigh the hints alone.

    python -m benchmarks.graders_no_model FILE...
"""

import sys

from benchmarks.training.heads import HINTS_ALONE
from graders.evaluation.scoring import grade_labelled, score
from graders.grading import Judge
from graders.readers import read_traces
from graders.verdicts import MODEL_GRADERS
from tests.support.stand_in import Scripted

JUDGE = Judge(Scripted(lambda question, text: 0.0), HINTS_ALONE)

if __name__ == "__main__":
    for path in sys.argv[1:]:
        results = grade_labelled(JUDGE, list(read_traces(path)))
        for grader in MODEL_GRADERS:
            if found := score(results, grader):
                print(f"{path}: {grader.label} {found.balanced_accuracy}")
