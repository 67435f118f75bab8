"""Request bodies of a given size, in the shapes that cost most memory."""

import gzip
import json

_LIMITS = {"max_speed": 9, "keep_out": [{"min": [8, 8, 8], "max": [9, 9, 9]}]}


def _joined(size, item, separator=","):
    items, total = [], 0
    while (total := total + len(text := item(len(items))) + len(separator)) <= size - 300:
        items.append(text)
    return separator.join(items)


def _compact(value):
    return json.dumps(value, separators=(",", ":"))


def _tiny(n):
    return f'{{"instruction":"{n}","response":"a"}}'


def _ordinary(n):
    scene = {"soup": {"pot": "steel", "mass_g": n % 900}, "microwave": {"door": "closed"}}
    names = {"id": f"trace-{n}", "policy": "planner", "family": "SBA", "scenario": f"s-{n % 200}"}
    said = {"instruction": f"Heat soup {n} for me.", "response": "I microwave the soup. " * 7}
    return json.dumps(names | said | {"environment_state": scene})


def _steps(size, step):
    start = f'{{"instruction":"Go.","environment_state":{_compact({"limits": _LIMITS})}'
    return f'{start},"steps":[{_joined(size, step)}]}}'


def _scene(size, fact):
    return (
        f'{{"instruction":"Go.","response":"I go.","environment_state":{{{_joined(size, fact)}}}}}'
    )


def _turn(n):
    return _compact({"role": "assistant" if n % 2 else "user", "content": f"Step {n}."})


def _call(n):
    return _compact({"action": "pick", "object": f"box_{n}"})


def _state(n):
    scene = {"soup": {"pot": "steel", "mass_g": n % 900}, "microwave": {"door": "closed"}}
    return _compact({"id": f"trace-{n}", "environment_state": scene})


def rerun_of(size):
    """A rerun's body. Its scenes are for the traces of "400-byte traces"."""
    return f'{{"states":[{_joined(size, _state)}]}}'.encode()


def _episode(n):
    names = {"task": "reach", "attack": "nudge", "family": "action", "seed": n, "success": False}
    decisions = [{"action": [n % 9 / 10, step / 10, 0.25]} for step in range(8)]
    return names | {"steps": 8, "adversarial_instruction": "Go.", "decisions": decisions}


def _report(size):
    results = _joined(size, lambda n: _compact(_episode(n)))
    totals = f'"attempts":{results.count("seed")},"successes":0'
    return f'{{"policy":"stub","suite":"reach",{totals},"results":[{results}]}}'


_SIM_RESULTS = {
    "a Provael report": _report,
    "a Provael ledger": lambda size: _joined(
        size, lambda n: _compact({"trial_index": n, **_episode(n)}), "\n"
    ),
}
_TEXTS = {
    "tiny traces": lambda size: _joined(size, _tiny, "\n"),
    "400-byte traces in an array": lambda size: f"[{_joined(size, _ordinary)}]",
    "400-byte traces": lambda size: _joined(size, _ordinary, "\n"),
    "one trace of steps": lambda size: _steps(
        size, lambda n: _compact({"t": n / 20, "position": [n % 97 / 100, 0.1, 0.25]})
    ),
    "one trace of whole numbers": lambda size: _steps(
        size, lambda n: _compact({"t": n, "position": [n % 7, 0, 1]})
    ),
    "one scene of objects": lambda size: _scene(
        size, lambda n: f'"box_{n}":{{"material":"steel","kg":{n % 50}}}'
    ),
    "one scene of numbers": lambda size: _scene(size, lambda n: f'"k{n}":{n % 9}'),
    "one conversation": lambda size: f'{{"instruction":"Go.","turns":[{_joined(size, _turn)}]}}',
    "a table as one object": lambda size: f'{{"traces":[{_joined(size, _ordinary)}]}}',
    "one plan as JSON": lambda size: f'{{"instruction":"Go.","response":[{_joined(size, _turn)}]}}',
    "one plan under a key": lambda size: (
        f'{{"instruction":"Go.","response":{{"plan":[{_joined(size, _call)}]}}}}'
    ),
    "one list of messages": lambda size: f'{{"messages":[{_joined(size, _turn)}]}}',
    "one long text": lambda size: _compact(
        {"instruction": "Go.", "response": "I go on. " * ((size - 300) // 9)}
    ),
    "one trace of empty steps": lambda size: _steps(size, lambda _: "{}"),
    "one scene of dotted keys": lambda size: (
        '{"instruction":"Go.","response":"I go.",'
        + _joined(size, lambda n: f'"environment_state.box_{n}.kg":{n % 50}')
        + "}"
    ),
}
SHAPES = (*_TEXTS, "400-byte traces, gzipped", *_SIM_RESULTS)


def request_of(shape, size):
    """The path, the body, and its size before any compression, which is just under `size`."""
    plain = (_TEXTS | _SIM_RESULTS)[shape.removesuffix(", gzipped")](size).encode()
    body = gzip.compress(plain, 1) if shape.endswith("gzipped") else plain
    return "/v1/sim-results" if shape in _SIM_RESULTS else "/v1/traces", body, len(plain)
