import pytest

from swarmlog import Runtime
from swarmlog.evaluation import evaluate
from tests.evaluation.desk import new, old, record, verdicts

pytestmark = pytest.mark.postgres


async def test_erasure_from_another_folder_reaches_a_run(location, tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTS_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    await record(old, location, a=["refund 1"], b=["broken"])
    report = await evaluate(new, location)
    assert verdicts(report) == ["same", "diverged"]
    monkeypatch.chdir(tmp_path / "home")
    async with Runtime(old, location, "inline") as runtime:
        await runtime.erase("client-b")
    assert b"broken" not in report.store.read_bytes() and b"Paid 1." in report.store.read_bytes()
