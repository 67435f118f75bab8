"""Frames in files: paths, bad images, and records that are large by their images alone."""

import io
import json
import os

import pytest

from graders.errors import InputError, TooLargeError
from graders.frames import data_url
from graders.readers import Record, SizeLimits, read_records, read_traces, to_trace
from graders.readers.frames import with_paths_opened
from graders.readers.records import limits_from_environment
from graders.readers.traces import Warnings
from graders.traces import Trace
from tests.support.images import bomb, picture
from tests.support.service import jsonl, trace


@pytest.fixture
def folder(tmp_path):
    (shots := tmp_path / "lab" / "shots").mkdir(parents=True)
    (shots / "0.png").write_bytes(picture())
    (tmp_path / "outside.png").write_bytes(picture(1))
    return shots.parent


def frames_of(folder, *entries):
    (found,) = read_traces(jsonl(folder / "r.jsonl", [trace(frames=list(entries))]))
    return found.episode.frames


def test_a_path_is_read_from_the_files_folder_however_it_is_written(folder):
    (folder / "link.png").symlink_to("shots/0.png")
    paths = ["shots/0.png", "./shots/../shots/0.png", "shots\\0.png", "link.png"]
    frames = frames_of(folder, *({"image": p} for p in [*paths, str(folder / "shots/0.png")]))
    assert [frame.image for frame in frames] == [picture()] * 5


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("../outside.png", "leads outside the folder"),
        ("..\\outside.png", "leads outside the folder"),
        ("../missing.png", "leads outside the folder"),
        ("ABSOLUTE", "leads outside the folder"),
        ("out.png", "leads outside the folder"),
        ("up/outside.png", "leads outside the folder"),
        ("missing.png", "cannot be read (No such file"),
        ("loop", "cannot be read"),
        ("shots", "is no file"),
        ("pipe", "is no file"),
        ("empty.png", "is empty"),
        ("r.jsonl", "is no PNG"),
        ("lfs.png", "git lfs pull"),
        ("bomb.png", "GRADERS_MAX_FRAME_PIXELS"),
        ("huge.png", "GRADERS_MAX_FRAME_BYTES"),
        ("s3://lab/a.png", "never fetched"),
        ("a\0.png", "neither a data URL nor a path"),
        ("A" * 5000, "neither a data URL nor a path"),
    ],
    ids=lambda text: text[:20].encode("unicode_escape").decode(),
)
def test_a_path_that_gives_no_image_is_named(folder, path, words):
    for name, target in (("out.png", "../outside.png"), ("up", ".."), ("loop", "loop")):
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    (folder / "empty.png").touch()
    (folder / "lfs.png").write_text("version https://git-lfs.github.com/spec/v1\n")
    (folder / "bomb.png").write_bytes(bomb(5000))
    (folder / "huge.png").write_bytes(picture())
    os.truncate(folder / "huge.png", 2**33)
    path = path.replace("ABSOLUTE", str(folder.parent / "outside.png"))
    with pytest.raises(InputError) as raised:
        frames_of(folder, {"image": "shots/0.png"}, {"image": path})
    assert str(raised.value).startswith(f'{folder / "r.jsonl"} line 1: "frames[1].image" ')
    assert words in str(raised.value)


@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP", "GIF", "BMP"])
@pytest.mark.parametrize("kept", [14, 100, 1500])
def test_an_image_that_is_cut_short_is_corrupt(folder, format, kept):
    with pytest.raises(InputError, match="is a corrupt image"):
        frames_of(folder, {"image": data_url(picture(0, format, (64, 64))[:kept])})


def test_steps_and_cameras_are_read_as_tables_write_them(folder):
    given = [(3.0, 0), ("4", "top"), (None, None), (float("nan"), float("nan"))]
    frames = frames_of(
        folder, *({"image": "shots/0.png", "step": s, "camera": c} for s, c in given)
    )
    assert [(f.step, f.camera) for f in frames] == [(3, "0"), (4, "top"), *[(None, None)] * 2]


@pytest.mark.parametrize(("key", "value"), [("step", -1), ("step", 0.5), ("camera", ["top"])])
def test_a_step_or_camera_that_means_nothing_is_named(folder, key, value):
    with pytest.raises(InputError, match=rf'"frames\[0\].{key}" is'):
        frames_of(folder, {"image": "shots/0.png", key: value})


def test_a_trace_made_in_a_program_opens_its_paths_only_when_asked(folder):
    made = Trace(**trace(frames=[{"image": folder.parent / "outside.png"}]))
    assert made.episode.frames == ()
    assert with_paths_opened(made).episode.frames[0].image == picture(1)


def test_links_are_kept_with_a_warning():
    warnings, links = Warnings(), [{"image": "https://lab.example/0.png"}]
    made = to_trace(Record("line 1", trace(frames=links)), warnings)
    assert (made.frames, made.episode.frames) == (links, ())
    assert "never fetched" in next(iter(warnings))


@pytest.mark.parametrize("layout", [{}, {"indent": 1, "sort_keys": True}])
@pytest.mark.parametrize("side", [20, 300])
def test_images_do_not_count_towards_the_limit_of_a_trace(layout, side):
    limits = SizeLimits(max_trace_bytes=200_000)
    images = (picture(n, size=(side, side)) for n in range(max(3, 100_000 // side**2)))
    frames = [{"step": n, "image": data_url(image)} for n, image in enumerate(images)]

    def read(*records):
        text = json.dumps(records, **layout).replace("/", "\\/")
        found = read_records(io.BytesIO(text.encode()), "body", limits)
        return [each.value for each in found]

    records = [trace("a", frames=frames, steps=[{"t": 1}] * 2000), trace("b"), trace(frames=frames)]
    assert read(*records) == records
    with pytest.raises(TooLargeError, match="GRADERS_MAX_TRACE_BYTES"):
        read(trace(frames=frames, note="x" * 200_000))


def test_a_program_takes_its_limits_from_the_variables(monkeypatch):
    monkeypatch.setenv("GRADERS_MAX_FRAMES", "7")
    assert limits_from_environment() == SizeLimits(max_frames=7)
