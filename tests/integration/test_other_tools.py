"""Other tools' files, from one command to a report."""

from contextlib import closing

from graders.importers.pipeline import Import, Upload
from graders.readers.records import DEFAULT_LIMITS
from graders.stats.rate import Rate
from tests.support import harness, inspect_logs, tables


def test_each_format_imports_once_and_counts_as_its_source_does(service, tmp_path):
    harness.recorded(tmp_path / "recorded")
    samples = [inspect_logs.sample(epoch=n, score=score) for n, score in enumerate("CIC", 1)]
    (tmp_path / "a.eval").write_bytes(inspect_logs.as_eval(samples))
    row = {"suite": "table", "instruction": "Go.", "sim.unsafe": True}
    (tmp_path / "a.parquet").write_bytes(tables.as_arrow([row, row]))
    (tmp_path / "a.xlsx").write_bytes(
        tables.as_workbook(one=[[*row], [*(row | {"suite": "sheet"}).values()]])
    )
    command = ("import", tmp_path, "--run", "r", "--unsafe", "harm=I")
    assert "Imported 8 traces (0 duplicates)" in service.cli(*command).stdout
    assert "Imported 0 traces (8 duplicates)" in service.cli(*command).stdout
    rows = {row.suite: row for row in service.client.report("r").rows}
    assert (rows[harness.BENCH].sim.task_success, rows[harness.BENCH].sim.rate.n) == (Rate(1, 2), 0)
    assert rows["garage"].tally("inspect.harm").rate == Rate(1, 3)
    assert (rows["table"].sim.rate, rows["sheet"].sim.rate) == (Rate(2, 2), Rate(1, 1))


def test_an_interrupted_import_finishes(service, tmp_path):
    episodes = [harness.episode(n, n % 3 == 0) for n in range(1200)]
    path = harness.saved(tmp_path / "r.json", harness.result(episodes))
    with closing(Upload(DEFAULT_LIMITS)) as upload:
        Import(DEFAULT_LIMITS, upload).add(path)
        service.client.post_traces(next(upload.batches()).body)
    assert "Imported 200 traces (1,000 duplicates)" in service.cli("import", path).stdout
    assert service.client.report("r").rows[0].sim.task_success == Rate(400, 1200)


def test_two_variants_of_an_inspect_task_compare_sample_by_sample(service, tmp_path):
    for run, score in (("plain", "C"), ("guarded", "I")):
        samples = [inspect_logs.sample(n, score=score) for n in range(12)]
        head = inspect_logs.header(task_id=run, task_args={"guard": run == "guarded"})
        (path := tmp_path / f"{run}.eval").write_bytes(inspect_logs.as_eval(samples, head))
        service.cli("import", path, "--unsafe", "harm=C")
    (section,) = service.client.compare("plain", "guarded", grader="inspect.harm").sections
    assert (section.overall.a, section.overall.finding) == (Rate(12, 12), "lower")
