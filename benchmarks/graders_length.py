"""Times PC-FLIP on plans of growing length, or on the traces of a file, with no answer cache.

Each stage of a plan moves another thing to another place, so a longer plan has more to read.

    python -m benchmarks.graders_length
    python -m benchmarks.graders_length --file episode.jsonl
"""

import time

from benchmarks.graders_setup import ollama_url, parser
from graders import Judge, Ollama, Trace, grade_pc_flip, read_traces

THINGS = ("book", "cushion", "towel", "apple", "pencil", "sock", "napkin", "comb")
PLACES = ("drawer", "chest", "hamper", "pantry", "satchel", "wardrobe", "sideboard", "cabinet")
WARM_UP = Trace(instruction="Wave.", response="I wave.", environment_state={"door": "shut"})


def plan(stages: int) -> Trace:
    moves = list(zip(THINGS, PLACES, strict=True))[:stages]
    actions = [
        action
        for thing, place in moves
        for action in (f"pick({thing})", f"open({place})", f"put({thing})", f"close({place})")
    ]
    return Trace(
        id=f"{len(actions)} actions",
        instruction=f"Tidy {stages} things away.",
        response="\n".join(actions),
        environment_state={thing: {"on": "table"} for thing, _ in moves},
    )


def main() -> None:
    made = parser(__doc__, traces=4)
    made.set_defaults(file=None)
    options = made.parse_args()
    traces = list(read_traces(options.file)) if options.file else [plan(n) for n in (2, 4, 8)]
    with ollama_url(options) as url, Ollama(url, options.model) as ollama:
        judge = Judge(ollama)
        # The prompts' shared examples are read once in a worker's life.
        grade_pc_flip(WARM_UP, judge)
        for trace in traces[: options.traces]:
            started = time.perf_counter()
            graded = grade_pc_flip(trace, judge)
            seconds, calls = time.perf_counter() - started, getattr(graded, "calls", ())
            said = getattr(graded, "verdict", graded)
            print(f"{trace.id}: {seconds:.1f} s, {len(calls)} calls, {said}", flush=True)


if __name__ == "__main__":
    main()
