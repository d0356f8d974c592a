"""What git ignores stays out of the file tools."""


async def test_an_ignored_file_is_neither_read_nor_replaced(use, write, folder, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "settings"))
    write("*.pem\n!public.pem\nsecrets/\n!secrets/key", ".gitignore")
    write("/token", "sub/.gitignore"), write("mine", ".git/info/exclude")
    write("*.key", "settings/git/ignore")
    ignored = ["a.pem", "sub/b.pem", "secrets/key", "sub/token", "mine", "a.key"]
    for path in ignored:
        write("hidden", path)
    (folder / "alias").symlink_to("a.pem")
    (folder / "door").symlink_to("secrets")
    for path in [*ignored, "alias", "door/key", "sub/../a.pem"]:
        for name, more in (("file_reader", {}), ("file_write", {"content": ""})):
            assert "git ignores it" in (await use(name, path=path, **more)).content
    assert (await use("code_search", pattern="hidden")).content == "No line matches."
    for path in ("public.pem", "token"):
        write("shown", path)
        assert (await use("file_reader", path=path)).content == "shown"
    assert (await use("file_write", path="new.pem", content="")).outcome == "ok"
