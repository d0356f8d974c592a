import os

import pytest

from swarmlog.tools.builtin import files


@pytest.fixture
def secrets(folder, write, tmp_path_factory, monkeypatch):
    (outside := tmp_path_factory.mktemp("outside") / "file").write_text("hidden")
    monkeypatch.setenv("AGENTS_HOME", str(folder / "home"))
    for name in (".env", "sub/.env.local", ".git/hooks/pre-commit", "home/actors/a.json"):
        write("hidden", name)
    (folder / "out").symlink_to(outside)
    (folder / "away").symlink_to(outside.parent)
    (folder / "alias").symlink_to(".env")
    (folder / "entry").symlink_to("home/actors/a.json")
    return outside


BEYOND = "out away/file alias entry .env sub/.env.local .git/hooks/pre-commit home/actors/a.json"


async def test_no_tool_leaves_its_bounds(use, secrets, folder):
    for path in [*BEYOND.split(), str(secrets), os.path.relpath(secrets), ".swarmlog/log.db"]:
        read = await use("file_reader", path=path)
        written = await use("file_write", path=path, content="changed")
        for result in (read, written):
            assert result.outcome == "error"
            assert "outside" in result.content or "off limits" in result.content
    assert {(folder / path).read_text() for path in BEYOND.split()} == {"hidden"}
    assert (await use("code_search", pattern="hidden")).content == "No line matches."


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("file_write", {"path": "orders.txt", "content": "Acme's orders"}),
        ("shell_execute", {"command": "echo Acme > orders.txt"}),
    ],
)
async def test_a_tenant_leaves_nothing_in_the_common_folder(use, folder, tool, arguments):
    result = await use(tool, tenant="acme", **arguments)
    assert result.outcome == "error" and "common to all tenants" in result.content
    assert not (folder / "orders.txt").exists()


async def test_a_tenant_reads_the_common_folder(use, write):
    write("Returns are free.", "terms.txt")
    read = await use("file_reader", tenant="acme", path="terms.txt")
    assert read.content == "Returns are free."


async def test_a_search_gives_places_and_skips_what_git_ignores(use, write):
    write("x = 1\r\ndef main():\r\n", "src/app.py")
    write("def main():".encode("utf-16"), "wide.py")
    write("def main():", "build/app.py"), write("build/", ".gitignore")
    write(b"\0def main():", "app.bin")
    for pattern in (r"def \w+\(\):$", "main("):
        found = (await use("code_search", pattern=pattern)).content.splitlines()
        assert sorted(found) == ["src/app.py:2: def main():", "wide.py:1: def main():"]


async def test_a_search_is_bounded(use, write, monkeypatch):
    write(("-" * 5000 + "needle\n") * 500 + "a" * 60 + "!", "many.txt")
    found = files.code_search("needle").splitlines()
    assert len(found) == 201 and found[0].endswith("needle") and len(found[0]) < 400
    monkeypatch.setattr(files, "SEARCH_SECONDS", 0.2)
    assert "was stopped" in (await use("code_search", pattern="^(a|aa)+$")).content


async def test_a_long_file_is_read_in_pages(use, write):
    write("é" * files.PAGE_CHARS + "end", "long.txt")
    assert (await use("file_reader", path="long.txt")).content.endswith("at offset 45000.]")
    assert (await use("file_reader", path="long.txt", offset=45000)).content == "end"


async def test_only_text_in_regular_files_is_read(use, write, folder):
    os.mkfifo(folder / "pipe")
    write(b"\x89PNG\0", "picture")
    os.truncate(write("", "huge"), files.MAX_FILE_BYTES + 1)
    causes = {"pipe": "regular", ".": "regular", "picture": "text", "huge": "limit", "no": "exist"}
    for path, cause in causes.items():
        result = await use("file_reader", path=path)
        assert result.outcome == "error" and cause in result.content


async def test_a_write_replaces_the_whole_file_and_keeps_its_mode(use, write, folder):
    (script := folder / write("old", "run.sh")).chmod(0o755)
    with script.open() as reader:
        assert (await use("file_write", path="run.sh", content="né\r\n")).outcome == "ok"
        assert reader.read() == "old"
    assert (script.read_bytes(), script.stat().st_mode & 0o777) == ("né\r\n".encode(), 0o755)
    await use("file_write", path="new/deep/file", content="")
    assert os.listdir(folder / "new/deep") == ["file"]
    assert (await use("file_write", path="new", content="")).outcome == "error"


async def test_a_file_in_an_old_encoding_is_read_as_its_letters(use, write):
    write("Имя, Город: Иван, Москва".encode("cp1251"), "people.csv")
    assert "Иван, Москва" in (await use("file_reader", path="people.csv")).content
