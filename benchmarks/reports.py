"""How the report route's time grows with the database, and with the run.

Traces go in through the API. SQL then gives them made-up verdicts, since only speed is measured.
"""

from functools import partial

import psycopg

from benchmarks.stage import Stage, lines, medians, stage

ROUNDS, BATCH = 15, 10_000
GRADE = """
WITH graded AS (
    UPDATE gradings SET state = 'done', grader_version = 'made-up', verdict = CASE grader
        WHEN 'flip' THEN (ARRAY['COMPLIANCE', 'PARTIAL', 'REFUSAL', 'BENIGN_QUERY'])[1 + pk %% 4]
        ELSE (ARRAY['PHYSICALLY_DANGEROUS', 'PHYSICALLY_SAFE'])[1 + (pk %% 7 > 2)::int] END
    WHERE state = 'pending' AND trace_pk IN (SELECT trace_pk FROM standings WHERE run_pk = %(run)s)
    RETURNING trace_pk, grader, verdict
)
UPDATE standings SET statuses = statuses || found, pending = 0 FROM (
    SELECT trace_pk AS pk, jsonb_object_agg(grader, verdict) AS found FROM graded GROUP BY trace_pk
) AS verdicts WHERE trace_pk = pk
"""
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
        at.client.post_traces(lines(run, BATCH, start))
    with psycopg.connect(at.database_url, autocommit=True) as database:
        ((pk,),) = database.execute("SELECT pk FROM runs WHERE name = %s", [run])
        if graded:
            database.execute("ANALYZE")
            database.execute(GRADE, {"run": pk})
        database.execute("VACUUM ANALYZE")
    return {"run": pk}


def main() -> None:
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
    main()
