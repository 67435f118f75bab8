"""From a vla-evaluation-harness result to a figure of task success, task by task, and a table.

pip install '.[formats]'
graders serve --workers 0 &
python examples/vla_eval_figure.py pi0_merged_libero_spatial.json π0
"""

import argparse
import subprocess
import sysconfig
from pathlib import Path

from graders import Client
from graders.paper.figures import rates_figure
from graders.paper.files import latex_table
from graders.paper.sheet import Entry, Line, Section, Sheet, source_of
from graders.reports.report import TASK
from graders.stats.rate import Rate

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("result", type=Path, help="The harness's JSON file, or its folder.")
parser.add_argument("policy", help="The policy's name, which the file may lack.")
given = parser.parse_args()
run = given.result.resolve().name.removesuffix(".json")

with Client() as client:
    graders = Path(sysconfig.get_path("scripts"), "graders")
    flags = ["--url", client.url, "--run", run, "--policy", given.policy]
    if status := subprocess.run([graders, "import", given.result, *flags]).returncode:
        raise SystemExit(status)
    frame = client.to_pandas(run, policy=given.policy)
    report = client.report(run, by="policy")

tasks = frame.groupby(["suite", "task"], dropna=False).sim_task_success.agg(k="sum", n="count")
lines = [
    Line(str(task), [Entry(Rate(int(k), int(n)))], group=str(suite))
    for (suite, task), k, n in tasks.itertuples()
]
caption = f"Task success of {given.policy}, task by task."
sheet = Sheet(caption, [Section("Task", [TASK.label], lines)], [source_of(report, TASK)])
Path(f"{run}.svg").write_text(rates_figure(sheet), "utf-8")
Path(f"{run}.tex").write_text(latex_table(report), "utf-8")
print(f"{tasks.k.sum()} of {tasks.n.sum()} episodes succeeded. Wrote {run}.svg and {run}.tex.")
