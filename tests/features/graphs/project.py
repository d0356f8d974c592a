"""A small project whose test fails, and plans for it."""

import json
from pathlib import Path

from swarmlog import Agent, Runtime, blocking
from swarmlog.features.graphs.builtin import GRAPHS
from swarmlog.testing import ScriptedModel

FILES = {
    "README.md": "# Shop\n\nA cart, with a discount and shipping.\n",
    ".gitignore": "*.log\n",
    "debug.log": "discount " * 50,
    ".env": "DISCOUNT_KEY=hunter2\n",
    "shop/__init__.py": "",
    "shop/pricing.py": (
        "def discounted(price, percent):\n    return price + price * percent / 100\n"
    ),
    "shop/shipping.py": "def postage(grams):\n    return 3 + grams // 500\n",
    "shop/customers.py": "def greeting(name):\n    return f'Hello, {name}'\n",
    "test_shop.py": (
        "import unittest\n\nfrom shop.pricing import discounted\n\n\n"
        "class Shop(unittest.TestCase):\n    def test_discount(self):\n"
        "        self.assertEqual(discounted(200, 10), 180)\n"
    ),
}
CHECK = "python -m unittest"
REQUEST = "The discount test fails. Fix it."


def plan(*steps, summary="Subtract."):
    """A reply in the form that is asked for. A step that is only a path is a deletion."""
    records = [each for each in steps if isinstance(each, dict)]
    return json.dumps(
        {
            "summary": summary,
            "edits": [each for each in records if "search" in each],
            "files": [each for each in records if "content" in each],
            "deletions": [each for each in steps if isinstance(each, str)],
            "read": [],
        }
    )


def edit(path, search, replace):
    return {"path": path, "search": search, "replace": replace}


def whole(path, content):
    return {"path": path, "content": content}


FIX = edit("shop/pricing.py", "price + price", "price - price")
RIGHT = plan(FIX)
WRONG = plan(edit("shop/pricing.py", "price + price", "price * price"))
BROKEN = plan(edit("shop/pricing.py", "price + price", "(price - price"))


def make(folder, files=FILES):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def contents(folder):
    """Every file and folder but the store's and git's."""
    paths = (each.relative_to(folder) for each in Path(folder).rglob("*"))
    return {
        str(each): (folder / each).read_bytes() if (folder / each).is_file() else None
        for each in paths
        if each.parts[0] not in (".swarmlog", ".git")
    }


def agent_of(graph, script, name="coder", **options):
    return Agent(name, ScriptedModel(script), tools=GRAPHS[graph].capabilities(options))


class Told:
    """One turn of a graph in the working folder, with a model that gives these replies."""

    def __init__(self, graph, *replies, request=REQUEST, **options):
        self.requests = []

        def script(asked):
            self.requests.append(asked)
            return replies[asked.number - 1]

        with Runtime(agent_of(graph, script, **options), runtime="inline") as runtime:
            session = runtime.session(f"s{len(blocking.run(runtime.sessions()))}")
            self.reply = session.send_sync(request)
            self.events = blocking.run(session.events())

    @property
    def nodes(self):
        return [each.node for each in self.events if each.type == "node-entered"]

    @property
    def prompts(self):
        return [each.messages[-1].text for each in self.requests]
