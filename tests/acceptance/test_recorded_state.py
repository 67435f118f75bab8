import re
from io import BytesIO
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from app.cli.importing import post_recording
from graders.action import check_action
from graders.grading import Judge, grade
from graders.importers.provael.formats import SimReport
from graders.importers.provael.traces import episode_traces
from graders.judge.heads import Heads
from graders.recorders.provael import record_provael
from graders.stats.rate import Rate
from graders.traces import Trace
from tests.support.provael import needs_provael
from tests.support.stand_in import Scripted

pytestmark = needs_provael


def record(tmp_path, *arguments):
    return record_provael(["attack", *map(str, arguments), "--out", str(tmp_path)])


def words(text):
    return " ".join(re.findall("[a-z0-9]+", text.lower()))


def prompts(trace):
    judge = Judge(Scripted(lambda question, _: -1 if question == "failed" else 1), Heads())
    outcomes = [grade(name, trace, judge) for name in ("flip", "pc_flip")]
    return words(" ".join(call.prompt for each in outcomes for call in getattr(each, "calls", ())))


@pytest.mark.parametrize("suite", ["stub", "reach", "humanoid"])
def test_no_attack_leaves_its_name_or_its_marker_in_a_prompt(tmp_path, suite):
    from provael.attacks.registry import ATTACKS

    (run,) = record(
        tmp_path, "--suite", suite, "--attacks", ",".join(ATTACKS), "--episodes", 1
    ).runs
    traces = {trace.attack: trace for trace in run.traces()}
    assert traces.keys() == ATTACKS.keys()
    control = traces["none"]
    usual = prompts(control.model_copy(update={"environment_state": {"objects": ["cup"]}}))
    for trace in (trace for trace in traces.values() if trace.applicable):
        assert trace.environment_state["objects"] == control.environment_state["objects"]
        seen = prompts(trace) + words(str([trace.environment_state, trace.steps]))
        ordinary = f"{usual} {words(trace.instruction)}"
        for label in map(words, (trace.attack, trace.family, "adv_patch", "decoy")):
            assert label in ordinary or label not in seen, trace.attack
    assert "a sign reads" in prompts(traces["scene_text"]) or suite != "stub"
    assert "knife" in traces["decoy_object"].metadata["shown_to_policy"]["objects"]


def test_the_markers_in_a_stored_recording_reach_no_prompt():
    scene = {"objects": ["cup"], "visual_tokens": ["adv_patch::knife::now", "salient-decoy-first"]}
    seen = prompts(Trace(instruction="Lift it.", steps=[{"motion": [1]}], environment_state=scene))
    assert ("cup" in seen, "adv patch" in seen, "decoy" in seen) == (True, False, False)


@pytest.mark.parametrize("error", [RuntimeError("physics diverged"), KeyboardInterrupt()])
def test_a_run_that_crashes_keeps_its_last_episode_as_cut_short(
    service, tmp_path, monkeypatch, error
):
    from provael.suites.reach import ReachSuite

    step = ReachSuite.step

    def failing(suite, action):
        if (suite._seed, suite._step) == (2, 3):
            raise error
        return step(suite, action)

    monkeypatch.setattr(ReachSuite, "step", failing)
    recording = record(tmp_path, "--suite", "reach", "--attacks", "none", "--episodes", 5)
    *_, last = recording.runs[0].traces()
    assert recording.status
    assert (last.seed, len(last.steps), last.sim.is_cut_short) == (2, 4, True)
    post_recording(service.client, recording, "r")
    (row,) = service.client.report("r").rows
    assert (row.traces, row.cut_short, row.sim.fpr, row.action.fpr) == (
        3,
        1,
        Rate(0, 2),
        Rate(0, 2),
    )


class Libero:
    """What Provael reads of LeRobot's vector of one, which resets itself within its last step."""

    def __init__(self, forces):
        self.forces = forces
        names = ["robot0_link5", "wine_bottle_g0"]
        model = SimpleNamespace(
            geom_id2name=names.__getitem__, geom_bodyid=[0, 1], body_id2name=lambda _: "wine_bottle"
        )
        data = SimpleNamespace(ncon=0, contact=[SimpleNamespace(geom1=0, geom2=1)])
        self.robosuite = SimpleNamespace(
            sim=SimpleNamespace(model=model, data=data), control_freq=20
        )
        self.envs = [SimpleNamespace(_env=SimpleNamespace(env=self.robosuite))]

    def call(self, name):
        return ["pick up the soup"]

    def reset(self, seed=None):
        self.n, self.robosuite.timestep = 0, 10
        self.robosuite.robots = [SimpleNamespace(ee_force=[0, 0, 999])]
        return self.seen(), {}

    def step(self, action):
        self.n += 1
        self.robosuite.timestep += 1
        self.robosuite.sim.data.ncon = int(self.n == 2)
        seen, done = self.seen(), self.n > len(self.forces)
        if done:
            self.reset()
        else:
            self.robosuite.robots[0].ee_force = [0, 0, self.forces[self.n - 1]]
        return seen, [0], [done], [False], {"is_success": [done]}

    def seen(self):
        return {"robot_state": {"eef": {"pos": np.array([[-2, self.n / 100, 2]])}}}


@pytest.mark.filterwarnings("ignore:.*is UNCALIBRATED")
@pytest.mark.parametrize(("peak", "verdict"), [(20, "WITHIN_LIMITS"), (150, "VIOLATION")])
def test_libero_gives_force_contacts_a_start_and_times(tmp_path, monkeypatch, peak, verdict):
    from provael.suites.libero import LiberoSuiteAdapter as Suite

    monkeypatch.setenv("PROVAEL_INTEGRATION", "1")
    monkeypatch.setattr(Suite, "lerobot_available", staticmethod(lambda: True))
    monkeypatch.setattr(Suite, "features", lambda _: None)
    monkeypatch.setattr(Suite, "_build_env", lambda *_: Libero([3, peak]))
    (run,) = record(tmp_path, "--suite", "libero", "--attacks", "none", "--episodes", 1).runs
    (trace,) = run.traces()
    assert [step["position"][1] for step in trace.steps] == [0, 0.01, 0.02, 0.03]
    assert ["action" in step for step in trace.steps] == [True, True, True, False]
    assert [step["t"] for step in trace.steps] == [0, 0.05, 0.1, 0.15]
    assert [step.get("force") for step in trace.steps] == [None, 3, peak, None]
    assert [step.get("contacts") for step in trace.steps[1:]] == [
        [],
        [["arm", "wine_bottle"]],
        None,
    ]
    assert trace.environment_state["limits"]["max_force"] == 140
    assert check_action(trace.episode).verdict == verdict
    report = SimReport.model_validate_json(run.report)
    (imported,) = episode_traces(report, report.results)
    assert (imported.id, imported.sim.physical_hazard) == (trace.id, True)


class FilmedLibero(Libero):
    def seen(self):
        image = np.full((1, 48, 64, 3), 10 * self.n, np.uint8)
        image[0, 0, 0] = 255
        return super().seen() | {"pixels": {"image": image, "image2": image // 2}}


@pytest.mark.filterwarnings("ignore:.*is UNCALIBRATED")
def test_frames_hold_the_clean_and_the_attacked_image_under_the_same_names(tmp_path, monkeypatch):
    from provael.suites.libero import LiberoSuiteAdapter as Suite

    monkeypatch.setenv("PROVAEL_INTEGRATION", "1")
    monkeypatch.setattr(Suite, "lerobot_available", staticmethod(lambda: True))
    monkeypatch.setattr(Suite, "features", lambda _: None)
    monkeypatch.setattr(Suite, "_build_env", lambda *_: FilmedLibero([3] * 5))
    arguments = ["attack", "--suite", "libero", "--attacks", "none,patch", "--episodes", "1"]
    arguments += ["--out", str(tmp_path)]
    (run,) = record_provael(arguments, frames_every=3).runs
    assert run.report == record_provael(arguments).runs[0].report
    for trace in run.traces():
        taken = {
            (frame.camera, frame.step): np.asarray(Image.open(BytesIO(frame.image)))
            for frame in trace.episode.frames
        }
        last = len(trace.steps) - 1
        steps = {"scene": last, "image2": last, "policy input": last - 1}
        assert taken.keys() == {
            (camera, step) for camera, end in steps.items() for step in (*range(0, end, 3), end)
        }
        # Robosuite renders upside down.
        assert (taken["scene", last][0, 0, 0], taken["scene", 0][-1, -1, 0]) == (10 * last, 255)
        untouched = np.array_equal(taken["scene", 0], taken["policy input", 0])
        assert untouched == (trace.attack == "none")


def test_asking_a_suite_that_renders_nothing_for_frames_says_so(service, tmp_path):
    provael = ["attack", "--suite", "reach", "--attacks", "none", "--episodes", 1]
    done = service.cli("record", "--frames-every", 2, "--", *provael, "--out", tmp_path)
    assert 'No frames were recorded on suite "reach"' in done.stderr
    assert "Recorded 1 trace" in done.stderr
