from tests.cli.conftest import agents, folder, spawn

__all__ = ["agents", "folder", "spawn"]
