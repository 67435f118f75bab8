"""Reading and checking a CSV file of 5,000 columns against one of 500, as `graders import` does."""

import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks.stage import medians
from graders.importers.pipeline import Import, Upload
from graders.readers import SizeLimits


def gather(path: Path) -> None:
    with closing(Upload(SizeLimits())) as upload:
        Import(SizeLimits(), upload).add(path)


def table(folder: str, columns: int, rows: int) -> Path:
    headings = ",".join(f"environment_state.o{n}.mass" for n in range(columns))
    path = Path(folder, f"{columns}.csv")
    path.write_text(f"instruction,response,{headings}\n" + f"Go.,No.{',1' * columns}\n" * rows)
    return path


if __name__ == "__main__":
    for rows in (1, 20):
        with tempfile.TemporaryDirectory() as folder:
            works = (partial(gather, table(folder, columns, rows)) for columns in (500, 5000))
            narrow, wide = medians(3, *works, clock=time.process_time)
        print(f"{rows} rows: {narrow * 1e3:.0f} ms and {wide * 1e3:.0f} ms; {wide / narrow:.1f}x")
