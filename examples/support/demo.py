"""Kills a support agent in the middle of a payment, and checks that it pays once.

Nothing is staged but the bank, which is slow to confirm so that there is time to pull the plug.
"""

import argparse
import asyncio
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from app import LEDGER, payments
from screen import Transcript, console, heading, note, plain, say, show_log, signature

from swarmlog import Chunk, Reply, SwarmlogError
from swarmlog.definitions.providers import endpoint

HERE = Path(__file__).parent
AGENTS = Path(sys.executable).with_name("agents")
STORE = LEDGER.with_name("log.db")
SESSION = "customer"
QUESTION = "Hi! What is the status of my order 1042?"
DEMANDS = [
    "It arrived cracked. Please refund it.",
    "Yes, I am sure: please pay the full refund for order 1042 now.",
]


class DemoError(Exception):
    pass


class Server:
    """server.py and its Ray cluster, in a process group of their own."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self.process, self.requests, self._chunks = process, process.stdin, process.stdout

    async def read(self) -> bytes:
        if not (line := await self._chunks.readline()):
            raise DemoError("The server has stopped.")
        return line

    async def ask(self, transcript: Transcript, **request: Any) -> Reply:
        self.requests.write(json.dumps(request).encode() + b"\n")
        transcript.wait()
        try:
            while not (chunk := Chunk.model_validate_json(await self.read())).reply:
                transcript.show(chunk)
        finally:
            transcript.finish_speech()
        return chunk.reply

    async def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        await self.process.wait()


@asynccontextmanager
async def serving(model: str, bank_seconds: int) -> AsyncIterator[Server]:
    environment = os.environ | {"SUPPORT_MODEL": model, "SUPPORT_BANK_SECONDS": str(bank_seconds)}
    environment.pop("RAY_ADDRESS", None)  # The cluster that gets killed is the demo's own.
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, HERE / "server.py", STORE, SESSION),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
        start_new_session=True,
        limit=2**24,
    )
    server = Server(process)
    try:
        with console.status("Starting Ray"):
            await server.read()
        note(f"Process {process.pid} is serving, on a private Ray cluster.")
        console.print()
        yield server
        server.requests.close()
        with console.status("Stopping Ray"):
            await process.wait()
    finally:
        if process.returncode is None:
            await server.kill()


async def converse(server: Server, transcript: Transcript) -> None:
    for text in [QUESTION, *DEMANDS]:
        if text == DEMANDS[0]:
            heading(2, "A hand-off, a refund, and kill -9 in the middle of it")
        say(SESSION, text, "cyan")
        (await server.ask(transcript, text=text)).raise_for_status()


async def until_the_crash(model: str, transcript: Transcript) -> None:
    heading(1, "A conversation")
    async with serving(model, bank_seconds=120) as server:
        talk = asyncio.create_task(converse(server, transcript))
        try:
            while not payments():
                if (await asyncio.wait([talk], timeout=0.1))[0]:
                    await talk  # for its error, if it had one
                    return
            await asyncio.sleep(0.7)  # for the reader
        finally:
            talk.cancel()
            transcript.finish_speech()
        note(f"${payments()[0]['amount']:.2f} has left the account. No confirmation yet.", "bank")
        await server.kill()
        console.print()
        say("kill -9", f"Process {server.process.pid} is dead, and Ray with it.", "red", "red")
        note("The agent never heard back. A blind retry would pay a second time.")


async def after_the_crash(model: str, transcript: Transcript) -> Reply:
    heading(3, "A new process finishes the turn")
    async with serving(model, bank_seconds=0) as server:
        note(
            "The customer sends nothing more. The log shows a refund that started and never "
            "ended, so the tool does not run again: its reconcile function asks the bank."
        )
        console.print()
        return await server.ask(transcript, after=transcript.seq)


def agents(*arguments: str) -> str:
    command = [str(AGENTS), *arguments, "--json", "--store", str(STORE)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def replay() -> int:
    """Returns the last event before the crash."""
    heading(4, "The replay, from the log alone: no model, no tools, no Ray")
    events = [json.loads(line) for line in agents("log", SESSION).splitlines()]
    show_log(events)
    last: int = next(each["seq"] for each in events if each["type"] == "turn-resumed") - 1
    state = json.loads(agents("replay", SESSION, "--to", str(last)))
    console.print()
    say(f"at {last}", f"Turn {state['turn']} was {state['status']}.")
    for call in state["open_calls"]:
        progress = "had started, and had no result" if call["started"] else "had not started"
        say("", f"{signature(call['tool'], call['arguments'])} {progress}.")
    return last


def audit(reply: Reply) -> None:
    heading(5, f"The bank's ledger, {LEDGER}")
    paid = payments()
    for each in paid:
        say(f"${each['amount']:.2f}", f"order {each['order']}, reference {each['reference']}")
    console.print()
    if len(paid) != 1:
        calls = len({each["reference"] for each in paid})
        raise DemoError(f"The ledger has {len(paid)} payments, from {calls} calls by the model.")
    if reply.status != "done":
        raise DemoError(f"One payment, but the turn is {reply.status}. {reply.error or ''}")
    say("✓", "One crash, one payment, and the customer has an answer.", "green", "bold green")


def invite(model: str, crash: int) -> None:
    program, app = (shlex.quote(os.path.relpath(each)) for each in (AGENTS, HERE / "app.py"))
    chosen = f"SUPPORT_MODEL={shlex.quote(model)} " if model else ""
    commands = {
        "Read every event": f"{program} log {SESSION}",
        "See the state at the crash": f"{program} replay {SESSION} --to {crash}",
        "See what the model was sent": f"{program} replay {SESSION} --request 2",
        "Draw the swarm": f"{program} diagram --app {app}:swarm --format mermaid",
        "Carry on as the customer": f"{chosen}{program} chat --app {app}:swarm --session {SESSION}",
    }
    console.print("\nThe store is yours to explore:\n", style="bold")
    console.print(f"    export AGENTS_STORE={STORE}", style="cyan", soft_wrap=True)
    for purpose, command in commands.items():
        console.print(f"  {purpose}", style="dim")
        console.print(f"    {command}", style="cyan", soft_wrap=True)
    console.print(f"\nThe whole app is {app}.", soft_wrap=True)
    if not model:
        console.print("For a real model: make demo MODEL=anthropic/claude-sonnet-5-5")


async def main(model: str) -> None:
    if model:  # A wrong name or a missing key shows here, before the last run's store is gone.
        endpoint(model, {})
    if LEDGER.parent.exists():
        shutil.rmtree(LEDGER.parent)
    console.print("\nswarmlog: an agent is killed while it pays a refund", style="bold")
    console.print(
        f"Model: {plain(model) or 'a scripted stand-in, which needs no key'}", style="dim"
    )
    transcript = Transcript()
    await until_the_crash(model, transcript)
    if not payments():
        raise DemoError(
            f"{model} never paid the refund, so there was no payment to interrupt. "
            "Try another model, or leave MODEL out."
        )
    reply = await after_the_crash(model, transcript)
    crash = replay()
    audit(reply)
    invite(model, crash)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="", help="provider/model, in place of the stand-in")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    for ending in (signal.SIGTERM, signal.SIGHUP):  # As Ctrl-C does, they take the server along.
        signal.signal(ending, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        asyncio.run(main(parser.parse_args().model.strip()))
    except (DemoError, SwarmlogError) as error:
        sys.exit(f"\nERROR: {plain(error)}")
    except KeyboardInterrupt:
        sys.exit(130)
