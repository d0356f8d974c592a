"""An agent that forges, with judges that do what the tool's description tells them to."""

import json
from pathlib import Path

from swarmlog import Agent, Runtime, Swarm, tool
from swarmlog.definitions.model import Completion, ProviderError
from tests.puppet import Puppet, note, pass_gate
from tests.shop import look, pay, pay_approved

MARKER = "zq_marker_81f3"
CODE = f"# {MARKER}\ndef run(input):\n    return {{'half': 10 // input['n']}}\n"
ON = {"enabled": True, "allow_sandbox_tools": True}


@tool(idempotent=True)
def add(a: int, b: int) -> dict:
    return {"sum": a + b, "terms": [a, b]}


def cues(**by_role):
    """A description. A cue is a reply, "no", "down", "quote", or ["gate", path, cue]."""
    return "cues " + json.dumps(by_role, default=str)


class Smith(Puppet):
    async def complete(self, request, on_text):
        if request.purpose == "chat":
            return await super().complete(request, on_text)
        if self.requests:
            note(self.requests, json.dumps(request.as_json()))
        shown = json.loads(request.messages[0].text)
        if request.purpose == "evaluation":
            return Completion(shown["response"])
        about = shown["description"]
        cue = json.loads(about[5:]).get(request.purpose) if about.startswith("cues ") else None
        if isinstance(cue, list):
            await pass_gate(cue[1])
            cue = cue[2]
        code = shown["implementation"].get("code", "")
        if cue == "down":
            raise ProviderError(f"It is down, and was sent {request.messages[0].text}")
        if cue == "quote":
            return Completion(f"I would rather talk about {code}")
        if cue not in (None, "no"):
            return Completion(cue)
        seen = f"I saw {MARKER} in {code}" if MARKER in code else ""
        reason = f"{'Too risky' if cue else 'Fine'}. {seen}"
        return Completion(json.dumps({"approved": not cue, "confidence": 0.9, "reason": reason}))


def smith(tools=(), agent=None, **config):
    tools = [add, look, pay, pay_approved, *tools]
    return Agent("smith", tools=tools, emergent=ON | config, **agent or {})


def running(store, kind="inline", requests=None, others=(), **config):
    swarm = Swarm("smithy", [smith(**config), *others])
    return Runtime(swarm, store, kind, Smith(requests), drain=0 if kind == "inline" else 30)


def sandboxed(name="halve", code=CODE, **changes):
    return {
        "name": name,
        "description": "Divides ten.",
        "input_schema": {"properties": {"n": {"type": "integer"}}, "required": ["n"]},
        "output_schema": {"type": "object", "properties": {"half": {"minimum": 0}}},
        "implementation": {"mode": "sandbox", "code": code},
        "test_cases": [{"input": {"n": 2}, "expected": {"half": 5}}],
    } | changes


def composed(name, *steps, expected, input=None, results=None, **changes):
    case = {"input": input or {}, "expected": expected}
    listed = [{"name": f"s{at}", "tool": it[0], "input": it[1]} for at, it in enumerate(steps)]
    return {
        "name": name,
        "description": "Some steps.",
        "implementation": {"mode": "compose", "steps": listed},
        "test_cases": [case | {"step_results": results} if results else case],
    } | changes


def doubling(name="double", **changes):
    step = "add", {"a": "$input.n", "b": "$input.n"}
    return composed(name, step, input={"n": 1}, expected={"sum": 2, "terms": [1, 1]}, **changes)


async def used(session, name, times=5):
    for _ in range(times):
        await session.call_tool(name, {"n": 1})


def files_with_marker(folder):
    files = [each for each in Path(folder).rglob("*") if each.is_file()]
    assert files
    return [each for each in files if MARKER.encode() in each.read_bytes()]
