"""--concurrency 16 against 1: one real worker, and an OpenAI-compatible server with a fixed delay.

The slower side grades fewer traces, since its rate does not depend on their number.
An argument gives the delay in seconds.
"""

import sys
import time

from benchmarks.stage import lines, seconds, stage
from tests.support.fake_openai import SERVED, FakeOpenAI
from tests.support.processes import Running
from tests.support.service import skip_entrance_check, until

TRACES = {1: 4, 16: 200}


def calls_a_second(concurrency: int, delay: float) -> dict[str, float]:
    """By the way of posting. The time runs from the first POST to the last verdict."""
    count, rates = TRACES[concurrency], {}
    with stage(model=SERVED) as at, FakeOpenAI() as server:
        skip_entrance_check(at.database_url, server)
        settings = {"database_url": at.database_url, "openai_url": server.url}
        with Running(at.folder / "worker.log", "worker", "--concurrency", concurrency, **settings):
            until(lambda: at.client.readiness().grading)
            # The first trace pays for imports, which would flatter the ratio.
            at.client.post_traces(lines("r", 1, 2 * count))
            at.client.wait("r")
            server.delay = delay
            ways = {
                "One POST": [lines("r", count)],
                "A POST for each trace": [lines("r", 1, count + n) for n in range(count)],
            }
            for way, bodies in ways.items():

                def grade(bodies: list[bytes] = bodies) -> None:
                    for body in bodies:
                        at.client.post_traces(body)
                    while at.client.summary("r").pending:
                        time.sleep(0.1)

                server.chats.clear()
                took = seconds(grade)
                rates[way] = len(server.chats) / took
                print(f"{way}, concurrency {concurrency}: {count / took:.2f} traces a second.")
        assert not at.client.summary("r").errors
        assert server.most_in_flight == concurrency
    return rates


if __name__ == "__main__":
    delay = float(sys.argv[1]) if sys.argv[1:] else 0.5
    one, sixteen = calls_a_second(1, delay), calls_a_second(16, delay)
    for way in one:
        ratio = sixteen[way] / one[way]
        print(
            f"{way}: {one[way]:.1f} calls a second against {sixteen[way]:.1f}. Ratio: {ratio:.1f}"
        )
