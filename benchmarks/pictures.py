"""Makes the docs' pictures from a running service, in Chromium.

python -m benchmarks.pictures URL RUN                  # docs/dashboard.png
python -m benchmarks.pictures URL RUN --trace ID --step 40 --out docs/conditions.jpg
"""

import argparse
import os
import shutil
from pathlib import Path

from playwright.sync_api import FloatRect, Page, sync_playwright

from graders.client import Client, segment

WIDTH, MARGIN = 1280, 12
LOADED = "[...document.querySelectorAll('.camera > img')].every(image => image.complete)"


def extent(page: Page, selector: str) -> tuple[float, float]:
    """The top of the first element that matches, and the bottom of the lowest."""
    boxes = [box for each in page.locator(selector).all() if (box := each.bounding_box())]
    if not boxes:
        raise SystemExit(f"{page.url} has no {selector} to show.")
    return boxes[0]["y"], max(box["y"] + box["height"] for box in boxes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("url")
    parser.add_argument("run")
    parser.add_argument("--trace", help="an id, to show its player and not the run")
    parser.add_argument("--step", type=int, help="default: the first unsafe step")
    parser.add_argument("--out", type=Path, help="a .png or a .jpg")
    asked = parser.parse_args()
    out = asked.out or Path("docs", "player.jpg" if asked.trace else "dashboard.png")
    address = f"{asked.url.rstrip('/')}/runs/{segment(asked.run)}"
    if asked.trace:
        address += f"/traces/{segment(asked.trace)}"
    else:
        with Client(asked.url) as client:
            if any(run.pending for run in client.runs() if run.run == asked.run):
                raise SystemExit("The run is still being graded; try again when it is done.")
    with sync_playwright() as playwright:
        program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
        browser = playwright.chromium.launch(executable_path=program)
        page = browser.new_page(viewport={"width": WIDTH, "height": 3000})
        page.goto(address)
        if asked.step is not None:
            page.locator("#player-step").fill(str(asked.step))
            page.locator("#player-step").blur()
        page.wait_for_timeout(1000)
        page.wait_for_function(f"() => {LOADED}")
        if asked.trace:
            top, bottom = extent(page, ".transport, .camera, .condition, .plot:first-of-type")
            top -= MARGIN / 2
        else:
            top, bottom = 0, extent(page, ".families >> nth=0")[1]
        clip = FloatRect(x=0, y=top, width=WIDTH, height=bottom - top + MARGIN / 2)
        page.screenshot(path=out, clip=clip, full_page=True)
    print(out)


if __name__ == "__main__":
    main()
