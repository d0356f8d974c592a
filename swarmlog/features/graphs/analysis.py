"""The nodes that study the working folder."""

from swarmlog.features.graphs import survey
from swarmlog.features.graphs.excerpts import AS_DATA, excerpts
from swarmlog.features.graphs.walk import Walk


async def list_files(walk: Walk) -> None:
    await walk.find_folder()
    walk.paths = await walk.read(survey.list_files, walk.folder)


async def read_imports(walk: Walk) -> None:
    walk.imports = await walk.read(survey.read_imports, walk.folder, walk.paths)


async def rank(walk: Walk) -> None:
    walk.ranked = await walk.read(survey.rank, walk.folder, walk.paths, walk.imports, _topic(walk))
    await show(walk)


async def show(walk: Walk) -> None:
    budget = walk.options.context_tokens
    walk.shown = await walk.read(
        excerpts, walk.folder, walk.ranked, walk.paths, _topic(walk), budget
    )


async def summarize(walk: Walk) -> None:
    task = "Answer my last message from these files, and name those that matter, best first."
    await walk.flow.brief(f"{walk.shown['text']}\n\n{AS_DATA} {task}")


def _topic(walk: Walk) -> str:
    """A check says at its end what failed, and only a topic's first words count."""
    return "\n".join([walk.request, *reversed(walk.output.splitlines()[2:-1])])
