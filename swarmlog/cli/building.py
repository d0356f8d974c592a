"""A build: one turn of the planning graph, on an actor's model, in the folder's own session."""

import copy
from collections.abc import AsyncIterator, Mapping
from typing import Any

from swarmlog import blocking
from swarmlog.chunks import Chunk
from swarmlog.cli import endpoints, reading, terminal
from swarmlog.cli.instructions import Told
from swarmlog.cli.swarms import Target, apply_options
from swarmlog.cli.turns import Conversation
from swarmlog.definitions.options import check_options, merge_options, without_secrets
from swarmlog.definitions.settings import Settings
from swarmlog.definitions.swarm import BUILD, Swarm
from swarmlog.events.codec import Blob
from swarmlog.events.errors import InvalidRequest
from swarmlog.features.graphs.options import GraphOptions
from swarmlog.features.graphs.table import PLANNING
from swarmlog.features.graphs.walk import Walker
from swarmlog.projections.reply import Reply


class _Build(Conversation):
    async def _show(self, chunks: AsyncIterator[Chunk]) -> None:
        await super()._show(_announced(chunks))


async def _announced(chunks: AsyncIterator[Chunk]) -> AsyncIterator[Chunk]:
    async for chunk in chunks:
        if chunk.type == "node" and terminal.answers().isatty():
            terminal.note(f"[{chunk.node}]")
        yield chunk


def run_build(
    target: Target, told: Told, options: Mapping[str, Any], folder: str, is_named: bool
) -> Reply:
    """The same build again goes on with one that was killed. Any other takes its place."""
    swarm, request = planner(target.swarm(), told.marks), told.as_request()
    agent, session = swarm.default, f"build-{Blob.of(folder).digest[:8]}"
    state = blocking.run(reading.state_or_empty(target.store, session))
    # Only --actor names a provider for what was told to another actor, at another address.
    urls = [each.base_url for each in told.instructions if each.actor == agent.name or not is_named]
    options = endpoints.for_build(urls, options)
    for_model = apply_options(swarm, state, options)
    # The turn records them for `resume`. The agent has them too, since a key is not recorded.
    agent.options = merge_options(agent.options, check_options(agent.model_name or "", for_model))
    if (size := len(request.encode(errors="replace"))) > (most := swarm.settings.max_message_bytes):
        raise InvalidRequest(
            f"The instructions come to {size:,} bytes, and a build takes {most:,}. "
            "Drop them with `agents build --discard`."
        )
    build = Blob.of(
        [request, agent.model_name, without_secrets(agent.options), options.get("context_tokens")]
    )
    with target.running(swarm) as running:
        conversation = _Build(running, session, state, quiet=True)
        if state.turn.is_open and state.turn.ask.key.startswith(build.digest):
            return conversation.go_on(conversation.session.wait)
        if state.turn.is_open:
            conversation.cancel()
        return conversation.say(request, for_model, f"{build.digest}/{state.last_accepted}")


def planner(actor: Swarm, uses_up: Mapping[str, int] | None = None) -> Swarm:
    """The actor's model and instructions, with none of its tools."""
    agent = copy.copy(actor.default)
    graphs = [each.options for each in agent.capabilities if isinstance(each, Walker)]
    options = GraphOptions(context_tokens=[*graphs, GraphOptions()][0].context_tokens)
    agent.tools, agent.capabilities = {}, (Walker(PLANNING, options, uses_up),)
    return Swarm(BUILD, agents=[agent], settings=Settings(keep_messages=0))
