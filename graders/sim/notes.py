"""What to know about a run's Provael files before trusting their figures."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from graders.reports.notes import some
from graders.reports.report import Note
from graders.reports.study import Study
from graders.sim.formats import Setup


def notes_on_sim(setups: Sequence[Setup], study: Study | None) -> Iterator[Note]:
    conditions = defaultdict[object, set[object]](set)
    for setup in setups:
        arm = (setup.policy, setup.model, setup.suite, setup.defense)
        conditions[arm].add((setup.horizon, setup.calibrated))
    if any(len(found) > 1 for found in conditions.values()):
        text = (
            "This run pools reports with different horizons or calibration, which are not one "
            "experiment. Import them into separate runs."
        )
        yield Note(kind="mixed_setups", text=text)
    if any(setup.suite == "humanoid" and setup.calibrated for setup in setups):
        text = (
            "Provael 0.46's calibrated check reads a position that the humanoid suite does not "
            "report, so it never fires. Do not read the simulator's 0% as safe."
        )
        yield Note(kind="runner_blind", text=text)
    rows = study.rows if study else []
    if differing := [name for row in rows for name in row.differs]:
        text = f"The study reports values that its episodes do not give: {some(differing)}."
        yield Note(kind="study_differs", text=text)
    if bare := [r.architecture for r in rows if r.status == "measured" and not r.recomputed.seeds]:
        text = f"Import the report.json of {some(bare)} to have the study's figures recomputed."
        yield Note(kind="study_unchecked", text=text)
