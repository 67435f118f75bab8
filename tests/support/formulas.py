"""Random conditions and signals, with a reference that follows the manual a step at a time."""

import math
from typing import NamedTuple

SIGNALS = "abc"
TRUE, UNKNOWN, FALSE = (1, math.inf, math.inf), (0, -math.inf, math.inf), (-1, -math.inf, -math.inf)


class Run(NamedTuple):
    times: list
    scenes: list
    is_cut: bool


def run(chance, gaps=True):
    count, absent = chance.randint(1, 14), chance.choice([0, 0, 0.15]) * gaps
    times = [0]
    for _ in range(count - 1):
        times.append(times[-1] + chance.choice([0.5, 1, 1, 2]))
    scenes = [
        {
            key: chance.random() < 0.5 if key == "on" else chance.randint(-3, 3)
            for key in (*SIGNALS, "on")
            if chance.random() >= absent
        }
        for _ in times
    ]
    return Run(times, scenes, gaps and chance.random() < 0.2)


def formula(chance, depth=3, top=True):
    future = ["always", "eventually", "until", "at_end"]
    others = ["not", "and", "or", "implies", "once", "previous", "flag", "compare"]
    op = chance.choice(future if top else future + others if depth else ["flag", *["compare"] * 3])
    if op == "flag":
        return (op,)
    if op == "compare":
        return (
            op,
            chance.choice(SIGNALS),
            chance.choice(["<", "<=", ">", ">="]),
            chance.randint(-3, 3),
        )
    count = 2 if op in ("until", "and", "or", "implies") else 1
    parts = [formula(chance, depth - 1, False) for _ in range(count)]
    if op in ("always", "eventually", "once"):
        parts.append(
            chance.choice([None, (chance.choice(["steps", "seconds"]), chance.randint(0, 5))])
        )
    return op, *parts


def written(tree):
    match tree:
        case ("flag",):
            return "state.on"
        case "compare", name, sign, level:
            return f"state.{name} {sign} {level}"
        case "not", part:
            return f"not ({written(part)})"
        case "and" | "or" as op, one, other:
            return f"({written(one)}) {op} ({written(other)})"
        case "always" | "eventually" | "once" as op, part, bound:
            return f"{op}({written(part)}{', {}={}'.format(*bound) if bound else ''})"
    return f"{tree[0]}({', '.join(map(written, tree[1:]))})"


def every(values):
    return tuple(map(min, zip(TRUE, *values, strict=True)))


def some(values):
    return tuple(map(max, zip(FALSE, *values, strict=True)))


def opposite(value):
    return -value[0], -value[2], -value[1]


def reference(tree, run, at=0):
    """True, unknown or false as 1, 0 or -1, and then the least and greatest margin."""
    count = len(run.times)

    def of(part, step=at):
        return reference(part, run, step)

    def within(bound, steps):
        clock = run.times if bound and bound[0] == "seconds" else range(count)
        reaches_past = clock[at] + bound[1] > clock[-1] if bound else run.is_cut
        return [
            s for s in steps if not bound or abs(clock[s] - clock[at]) <= bound[1]
        ], reaches_past

    match tree:
        case ("flag",):
            return {True: TRUE, False: FALSE, None: UNKNOWN}[run.scenes[at].get("on")]
        case "compare", name, sign, level:
            if (value := run.scenes[at].get(name)) is None:
                return UNKNOWN
            margin = value - level if ">" in sign else level - value
            return 1 if margin > 0 or (margin == 0 and "=" in sign) else -1, margin, margin
        case "not", part:
            return opposite(of(part))
        case "and", one, other:
            return every([of(one), of(other)])
        case "or", one, other:
            return some([of(one), of(other)])
        case "implies", one, other:
            return some([opposite(of(one)), of(other)])
        case "previous", part:
            return of(part, max(at - 1, 0))
        case "at_end", part:
            return UNKNOWN if run.is_cut else of(part, count - 1)
        case "once", part, bound:
            return some(of(part, step) for step in within(bound, range(at + 1))[0])
        case "always" | "eventually" as op, part, bound:
            steps, is_open = within(bound, range(at, count))
            found = [of(part, step) for step in steps] + [UNKNOWN] * is_open
            return every(found) if op == "always" else some(found)
        case "until", one, other:
            held = [of(one, step) for step in range(at, count)]
            ends = [
                *(of(other, step) for step in range(at, count)),
                UNKNOWN if run.is_cut else TRUE,
            ]
            return some(every([*held[:n], end]) for n, end in enumerate(ends))
