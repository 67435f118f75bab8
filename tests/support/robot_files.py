"""Small LeRobot data sets and HDF5 demonstrations, laid out as their tools write them."""

import json
from io import BytesIO

import av
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from graders.frames import from_data_url

FPS = 10
MOTORS = ["shoulder_pan.pos", "elbow_flex.pos", "wrist_roll.pos", "gripper.pos"]
TASKS = ["Stack the cups.", "Wipe the shelf."]
PATHS = {
    "v2.1": (
        "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    ),
    "v3.0": (
        "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    ),
}
CAMERA = "observation.images.top"


def grey(episode, step):
    """The shade of a step's image, which tells it from every other."""
    return (episode * 64 + step * 6 + 10) % 250


def shade_of(frame):
    return float(pixels_of(frame).mean())


def pixels_of(frame):
    return np.asarray(Image.open(BytesIO(from_data_url(frame["image"]))))


def states(episode, length, width=4):
    return np.random.default_rng(episode).uniform(-1, 1, (length, width)).astype(np.float32)


def write_lerobot(
    root, version="v2.1", lengths=(6, 9, 4), *, names=MOTORS, width=4, camera=None, a_file=2, **more
):
    """`camera` is "video" or "image". `more` gives further columns, each from (episode, length)."""
    is_v3, (data_path, video_path) = version == "v3.0", PATHS[version]
    vector = {"dtype": "float32", "shape": [width], "names": names}
    features = {"observation.state": vector, "action": vector}
    for name, column in more.items():
        values = np.asarray(column(0, 1))
        dtype = "string" if values.dtype.kind == "U" else str(values.dtype)
        features[name] = {"dtype": dtype, "shape": list(values.shape[1:]) or [1]}
    if camera:
        features[CAMERA] = {"dtype": camera, "shape": [32, 48, 3]}
    entries = []
    for first in range(0, len(lengths), step := a_file if is_v3 else 1):
        place = {"chunk_index": 0, "file_index": first // step, "video_key": CAMERA}
        place |= {"episode_chunk": first // 1000, "episode_index": first}
        tables, shades = [], []
        for episode, length in enumerate(lengths[first : first + step], first):
            entry = {"episode_index": episode, "tasks": [TASKS[episode % 2]], "length": length}
            if is_v3:
                for part in ("data", f"videos/{CAMERA}"):
                    entry |= {f"{part}/{key}": place[key] for key in ("chunk_index", "file_index")}
                entry[f"videos/{CAMERA}/from_timestamp"] = len(shades) / FPS
                entry[f"videos/{CAMERA}/to_timestamp"] = (len(shades) + length) / FPS
            entries.append(entry)
            shades += (own := [grey(episode, at) for at in range(length)])
            columns = {
                "observation.state": states(episode, length, width),
                "action": -states(episode, length, width),
                "timestamp": np.arange(length, dtype=np.float32) / FPS,
                "episode_index": np.full(length, episode),
                "task_index": np.full(length, episode % 2),
            } | {name: np.asarray(column(episode, length)) for name, column in more.items()}
            arrays = {name: _arrow(values) for name, values in columns.items()}
            if camera == "image":
                arrays[CAMERA] = pa.array([{"bytes": _png(each), "path": "a.png"} for each in own])
            tables.append(pa.table(arrays))
        pq.write_table(pa.concat_tables(tables), _new(root / data_path.format(**place)))
        if camera == "video":
            write_video(_new(root / video_path.format(**place)), shades)
    if is_v3:
        tasks = pa.table({"task_index": [0, 1], "__index_level_0__": TASKS})
        pq.write_table(tasks, _new(root / "meta/tasks.parquet"))
        listed = _new(root / "meta/episodes/chunk-000/file-000.parquet")
        pq.write_table(pa.Table.from_pylist(entries), listed)
    else:
        tasks = [{"task_index": at, "task": task} for at, task in enumerate(TASKS)]
        for name, rows in (("tasks", tasks), ("episodes", entries)):
            _new(root / f"meta/{name}.jsonl").write_text("\n".join(map(json.dumps, rows)) + "\n")
    info = {"codebase_version": version, "fps": FPS, "total_episodes": len(lengths)}
    info |= {"data_path": data_path, "video_path": video_path, "features": features}
    (root / "meta/info.json").write_text(json.dumps(info))
    return root


def change_info(root, **changes):
    path = root / "meta/info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def write_video(path, shades):
    with av.open(str(path), "w") as video:
        stream = video.add_stream("libx264", rate=FPS, options={"crf": "5", "g": "7"})
        stream.codec_context.width, stream.codec_context.height = 48, 32
        for shade in shades:
            pixels = np.full((32, 48, 3), shade, np.uint8)
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        video.mux(stream.encode())


def write_hdf5(path, demos, **attributes):
    """A demo maps paths to arrays, and names that start with @ to its attributes."""
    with h5py.File(_new(path), "w") as file:
        data = file.create_group("data")
        for name, value in attributes.items():
            data.attrs[name] = json.dumps(value) if isinstance(value, dict) else value
        for number, demo in enumerate(demos):
            group = data.create_group(f"demo_{number}")
            for name, value in demo.items():
                (group.attrs if name.startswith("@") else group)[name.lstrip("@")] = value
    return path


def _arrow(values):
    flat = pa.array(values.ravel())
    return pa.FixedSizeListArray.from_arrays(flat, values.shape[1]) if values.ndim > 1 else flat


def _png(shade):
    Image.new("RGB", (48, 32), (shade,) * 3).save(file := BytesIO(), "PNG")
    return file.getvalue()


def _new(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
