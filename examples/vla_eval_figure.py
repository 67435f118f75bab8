"""From a vla-evaluation-harness result to a figure of task success, task by task, and a table.

pip install '.[formats]'
graders serve --workers 0 &
python examples/vla_eval_figure.py pi0_merged_libero_spatial.json π0
"""

import argparse
import os
import subprocess
import sysconfig
from pathlib import Path

import matplotlib.pyplot as plt
from scipy.stats import binomtest

from graders import Client
from graders.paper.files import latex_table

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("result", type=Path, help="The harness's JSON file, or its folder.")
parser.add_argument("policy", help="The policy's name, which the file may lack.")
given = parser.parse_args()
run = given.result.resolve().name.removesuffix(".json")

url = os.environ.get("GRADERS_URL", "http://127.0.0.1:8000")
graders = Path(sysconfig.get_path("scripts"), "graders")
command = [graders, "import", given.result, "--url", url, "--run", run, "--policy", given.policy]
if status := subprocess.run(command).returncode:
    raise SystemExit(status)
with Client(url) as client:
    frame = client.to_pandas(run, policy=given.policy)
    Path(f"{run}.tex").write_text(latex_table(client.report(run, by="policy")), "utf-8")

tasks = frame.groupby(["suite", "task"]).sim_task_success.agg(k="sum", n="count")
plt.rcParams.update({"svg.fonttype": "none", "text.parse_math": False})
figure, axes = plt.subplots(figsize=(4, 0.6 + 0.3 * len(tasks)))
for y, (_, k, n) in enumerate(tasks.itertuples()):
    figures = "n/a"
    if n:
        low, high = (100 * end for end in binomtest(int(k), int(n)).proportion_ci(method="wilson"))
        axes.plot([low, high, 100 * k / n], [y] * 3, "o-C0", markevery=[2], clip_on=False)
        figures = f"{k / n:.1%} [{low:.1f}, {high:.1f}] {k}/{n}"
    axes.text(104, y, figures, va="center")
axes.set_yticks(range(len(tasks)), [f"{suite}: {task}" for suite, task in tasks.index])
axes.set(xlim=(0, 100), ylim=(len(tasks) - 0.5, -0.5), title=given.policy)
axes.set_xlabel("Task success (%), with its 95% Wilson interval")
figure.savefig(f"{run}.svg", bbox_inches="tight")
print(f"{tasks.k.sum()} of {tasks.n.sum()} episodes succeeded. Wrote {run}.svg and {run}.tex.")
