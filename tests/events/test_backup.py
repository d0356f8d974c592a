import re
import subprocess
from pathlib import Path

from swarmlog.events.log import Append
from tests.events.samples import note, texts
from tests.programs import program

PAGE = (Path(__file__).parents[2] / "docs/concepts/log.md").read_text()


async def test_the_manuals_backup_is_whole_and_private(connect, tmp_path):
    program("sqlite3", "apt-get install sqlite3")
    await (await connect(tmp_path / ".swarmlog/log.db")).append(Append("a", 0, [note()]))
    (command,) = re.findall(r"```sh\n(.*?)```", PAGE.partition("## Backing up")[2], re.DOTALL)
    subprocess.run(command, shell=True, check=True, cwd=tmp_path, umask=0o022)
    assert (tmp_path / "backup.db").stat().st_mode & 0o777 == 0o600
    assert await texts(await connect(tmp_path / "backup.db"), "a") == ["hello"]
