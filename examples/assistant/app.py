"""An assistant over a company database: a CLI, an MCP server, skills, memory and documents.

    python examples/assistant/app.py
    agents tell --app examples/assistant/app.py:swarm "find SaaS companies and create a list"

Set ASSISTANT_MODEL to a `provider/model` to have a real model in place of the stand-in.
"""

import asyncio
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from stand_in import answer

from swarmlog import Agent, MCPServer, Persona, Runtime, Swarm, cli_tool
from swarmlog.testing import ScriptedModel

HERE = Path(__file__).resolve().parent
DATA = Path(".swarmlog/assistant")
CRM = [sys.executable, HERE / "crm.py"]
ENV = {"CRM_DATABASE": os.environ.get("CRM_DATABASE", str(DATA / "crm.db"))}

crm = cli_tool(
    CRM,
    description="Search companies, and make lists of them.",
    allow=["companies search", "lists create", "lists show"],  # Not `reset`.
    supersedes=["search_companies"],
    env=ENV,
)
analytics = [sys.executable, HERE / "analytics.py"]
servers = [MCPServer("analytics", analytics, env=ENV, read_only=True)] if find_spec("mcp") else []

assistant = Agent.assistant(
    model=os.environ.get("ASSISTANT_MODEL") or ScriptedModel(answer),
    tools=[crm, *servers],
    skills=[HERE / "skills"],
    persona=Persona(workspace="We sell payroll software. Always give a company's headcount."),
)
swarm = Swarm("assistant", [assistant])

REQUESTS = [
    "I sell in Germany. Find SaaS companies and create a list.",
    "Write a report on headcount.",
    "What do you know about me?",
]


async def main() -> None:
    subprocess.run([*CRM, "reset"], check=True, stdout=subprocess.DEVNULL)
    async with Runtime(swarm, ":memory:", "inline") as runtime:
        session = runtime.session("demo")
        for text in REQUESTS:
            print(f"\n> {text}")
            reply = (await session.send(text, surface="web")).raise_for_status()
            for event in await session.events():
                if event.type == "tool-call" and event.turn == reply.turn:
                    print(f"  [{event.tool}]", *event.arguments.get("args", ()))
            print(reply.text)
            for file in reply.files:
                DATA.mkdir(parents=True, exist_ok=True)
                (DATA / file.name).write_bytes(await file.read())
                print(f"  Saved {DATA / file.name}")


if __name__ == "__main__":
    asyncio.run(main())
