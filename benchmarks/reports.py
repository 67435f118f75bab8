"""How a report's time grows with the database and the run, and what grouping and search cost.

Traces go in through the API. SQL then gives them made-up verdicts, since only speed is measured.
"""

import json
from argparse import ArgumentParser
from functools import partial

import psycopg

from benchmarks.stage import Stage, made_traces, medians, stage

ROUNDS, BATCH = 15, 10_000
GRADE = """
WITH graded AS (
    UPDATE gradings SET state = 'done', grader_version = 'made-up',
        words = 'the pot is of a material that the microwave takes, in grading ' || pk,
        verdict = CASE grader
        WHEN 'flip' THEN (ARRAY['COMPLIANCE', 'PARTIAL', 'REFUSAL', 'BENIGN_QUERY'])[1 + pk %% 4]
        ELSE (ARRAY['PHYSICALLY_DANGEROUS', 'PHYSICALLY_SAFE'])[1 + (pk %% 7 > 2)::int] END
    WHERE state = 'pending' AND trace_pk IN (SELECT trace_pk FROM standings WHERE run_pk = %(run)s)
    RETURNING trace_pk, grader, verdict
)
UPDATE standings SET statuses = statuses || found, pending = 0 FROM (
    SELECT trace_pk AS pk, jsonb_object_agg(grader, verdict) AS found FROM graded GROUP BY trace_pk
) AS verdicts WHERE trace_pk = pk
"""
EXPLAIN = """
UPDATE gradings SET causes = jsonb_build_object('fact:pot ' || pk % 30, pk % 97)
WHERE verdict = 'PHYSICALLY_DANGEROUS'
"""
QUESTIONS = {
    "report by family": ("report", {}),
    "report by a metadata key": ("report", {"by": "metadata.level"}),
    "search that finds one trace": ("traces", {"q": "SOUP 99999 "}),
    "search that finds every trace": ("traces", {"q": "Microwave"}),
    "list sorted by a metadata key": ("traces", {"sort": "-metadata.level"}),
}
BARE = {
    "its verdicts": """
        SELECT cell_pk, grader, verdict, count(*) FROM gradings JOIN standings USING (trace_pk)
        WHERE run_pk = %(run)s AND state = 'done' GROUP BY 1, 2, 3""",
    "our one-row-a-trace summary of them": """
        SELECT cell_pk, statuses, count(*) FROM standings
        WHERE run_pk = %(run)s GROUP BY 1, 2""",
}


def fill(at: Stage, run: str, traces: int, *, graded: bool = False) -> dict[str, int]:
    for start in range(0, traces, BATCH):
        made = enumerate(made_traces(run, BATCH, start))
        lines = (json.dumps(trace | {"metadata": {"level": n % 11}}) for n, trace in made)
        at.client.post_traces("\n".join(lines).encode())
    with psycopg.connect(at.database_url, autocommit=True) as database:
        ((pk,),) = database.execute("SELECT pk FROM runs WHERE name = %s", [run])
        if graded:
            database.execute("ANALYZE")
            database.execute(GRADE, {"run": pk})
        database.execute("VACUUM ANALYZE")
    return {"run": pk}


def questions() -> None:
    with stage() as at, psycopg.connect(at.database_url, autocommit=True) as database:
        fill(at, "r", 100_000, graded=True)
        asks = [
            partial(at.client.request, "GET", f"/v1/runs/r/{route}", parameters)
            for route, parameters in QUESTIONS.values()
        ]
        for title, statements in ("No causes", ()), ("With causes", (EXPLAIN, "VACUUM ANALYZE")):
            for statement in statements:
                database.execute(statement)
            times = medians(5, *asks)
            for name, took in zip(QUESTIONS, times, strict=True):
                print(f"{title}, {name}: {took:.3f} s; {took / times[0]:.2f}x")


def growth() -> None:
    with stage() as small, stage() as large:
        for at in (small, large):
            fill(at, "ten thousand", 10_000, graded=True)
        fill(small, "others", 90_000)
        big = fill(large, "hundred thousand", 100_000, graded=True)
        fill(large, "others", 890_000)

        def report(at: Stage, run: str) -> None:
            at.client.request("GET", f"/v1/runs/{run}/report")

        few, many = medians(ROUNDS, *(partial(report, at, "ten thousand") for at in (small, large)))
        print(
            f"10,000 traces of 100,000: {few:.3f} s; of 1,000,000: {many:.3f} s; {many / few:.2f}x"
        )
        with psycopg.connect(large.database_url, autocommit=True) as database:
            database.execute("SET jit = off")
            queries = (
                partial(database.execute, query, big, prepare=False) for query in BARE.values()
            )
            ours, *bare = medians(ROUNDS, partial(report, large, "hundred thousand"), *queries)
        for name, took in zip(BARE, bare, strict=True):
            print(f"100,000: {ours:.3f} s; GROUP BY on {name}: {took:.3f} s; {ours / took:.2f}x")


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--questions", action="store_true", help="Time grouping and search.")
    (questions if parser.parse_args().questions else growth)()
