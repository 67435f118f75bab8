"""Bulk ingest over HTTP, validated and queued, against a bare COPY of the same JSON."""

import psutil
import psycopg

from benchmarks.stage import lines, medians, stage

TRACES, ROUNDS = 20_000, 5


def main() -> None:
    bodies = [lines(f"run-{n}", TRACES) for n in range(ROUNDS + 1)]
    rows = bodies[0].decode().splitlines()
    with stage() as at, psycopg.connect(at.database_url, autocommit=True) as database:
        database.execute("CREATE TABLE bare (trace jsonb)")

        def copy() -> None:
            with database.cursor().copy("COPY bare FROM STDIN") as into:
                for row in rows:
                    into.write_row([row])

        def post() -> None:
            assert at.client.post_traces(bodies.pop()).accepted == TRACES

        service = psutil.Process(at.pid)
        before = sum(service.cpu_times()[:2])
        bare, ours = medians(ROUNDS, copy, post)
        each = (sum(service.cpu_times()[:2]) - before) / (TRACES * (ROUNDS + 1))
    print(f"COPY: {TRACES / bare:,.0f} rows a second. HTTP: {TRACES / ours:,.0f} traces a second.")
    print(f"Ratio: 1/{ours / bare:.1f}. The service's CPU time: {each * 1e6:.0f} µs a trace.")


if __name__ == "__main__":
    main()
