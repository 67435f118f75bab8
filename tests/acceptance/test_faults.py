from tests.support.faults import FAULTS, survive


def test_every_trace_gets_one_result_through_one_fault_of_each_kind(tmp_path):
    found = survive(tmp_path, traces=63, faults=len(FAULTS), seed=1)
    assert [found[key] for key in ("lost", "doubled", "pending", "wrong", "half stored")] == [0] * 5
