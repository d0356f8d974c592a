from swarmlog import Runtime
from swarmlog.evaluation import evaluate
from tests.evaluation.desk import new, old, record, verdicts
from tests.evaluation.test_import import FORMATS


async def test_importing_evaluating_and_erasing(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    await record(old, location, a=["broken"])
    async with Runtime(old, location, "inline") as runtime:
        await runtime.session("b").import_messages(FORMATS["chat"])
        report = await evaluate(new, location)
        assert verdicts(report) == ["diverged", "same"]
        assert report.store == tmp_path / ".swarmlog" / "log.evaluations.db"
        await runtime.erase("client-a")
    assert b"broken" not in report.store.read_bytes()
