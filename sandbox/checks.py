"""Telling a model early what its code will trip on. This is a courtesy, and never the barrier."""

import ast
import sys
import warnings

from swarmlog.sandbox.runs import Runner

MAX_SOURCE = 100_000
_MODULES = """asyncio base64 binascii bisect collections copy csv dataclasses datetime decimal
    functools hashlib itertools json math random re statistics time typing unicodedata"""
MODULES = tuple(_MODULES.split())
SUBSET = (
    "The code runs in a subset of Python, with no files, network, environment or processes, no "
    "yield or del, no decorators on methods and no subclasses of built-in types or exceptions; "
    "generator expressions, map and filter are not lazy, so give any, all and next a list; "
    f"it can import only {', '.join(MODULES)}."
)
_UNUSABLE = """aiohttp ctypes ftplib http.client http.server httpx multiprocessing requests
    smtplib socket subprocess urllib.request urllib3"""
_READ_ALL = frozenset(
    {"Counter", "OrderedDict", "bytes", "deque", "dict", "extend", "frozenset", "fsum", "join"}
    | {"list", "max", "mean", "median", "min", "prod", "set", "sorted", "sum", "tuple", "update"}
)
"""These take every item at once, so it cannot show that the interpreter has made them early."""
_ITERATORS = frozenset({"enumerate", "finditer", "reversed", "zip"})
"""In the interpreter these give lists, which shows once one is kept and read again."""
_EAGER = (
    "generator expressions, map(), zip() and the like run all at once here; make a list, "
    "or use a for loop where the work must stop early"
)
_BUILTINS = frozenset({"open", "eval", "exec", "compile", "__import__"})


def check_source(source: str, runner: Runner = "interpreter") -> list[str]:
    """What is wrong with forged code, in sentences that quote none of its lines."""
    if len(source) > MAX_SOURCE:
        return [f"The code is longer than {MAX_SOURCE} characters."]
    if source.lstrip().startswith("```"):
        return ["The code must be bare Python, with no Markdown fence around it."]
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except SyntaxError as error:
        return [f"Line {error.lineno or 1}: the code is not valid Python ({error.msg})."]
    except (ValueError, RecursionError, MemoryError):
        return ["The code is not valid Python: it nests too deep, or is not well-formed text."]
    found = {
        (getattr(node, "lineno", 1), fault)
        for node in ast.walk(tree)
        if (fault := _in_subset(node) if runner == "interpreter" else _in_process(node))
    }
    if runner == "interpreter":
        found |= {(line, _EAGER) for line in _lines_that_need_laziness(tree)}
    problems = [f"Line {line}: {fault}." for line, fault in sorted(found)[:10]]
    if not any(map(_is_entry, tree.body)):
        problems.insert(0, "The code must define run(input), with one parameter, at its top level.")
    return problems


def _is_entry(node: ast.stmt) -> bool:
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) or node.name != "run":
        return False
    given = node.args
    count = len(given.posonlyargs + given.args)
    takes_one = count - len(given.defaults) <= 1 and (count >= 1 or given.vararg is not None)
    return takes_one and all(given.kw_defaults)


def _imported(node: ast.AST) -> set[str]:
    if isinstance(node, ast.Import):
        return {each.name.partition(".")[0] for each in node.names}
    return {(node.module or "").partition(".")[0]} if isinstance(node, ast.ImportFrom) else set()


def _in_process(node: ast.AST) -> str | None:
    names = _imported(node)
    if isinstance(node, ast.Import):
        names |= {each.name for each in node.names}
    elif isinstance(node, ast.ImportFrom):
        names |= {node.module or "", *(f"{node.module}.{each.name}" for each in node.names)}
    if unusable := names & set(_UNUSABLE.split()):
        return f"{min(unusable)} is of no use, since the sandbox has no network and no processes"
    return None


def _lines_that_need_laziness(tree: ast.AST) -> set[int]:
    lazy, read_whole = set[ast.expr](), set[ast.expr]()
    for node in ast.walk(tree):
        match node:
            case ast.GeneratorExp() | ast.Call(func=ast.Name(id="map" | "filter")):
                lazy.add(node)
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in _READ_ALL:
                read_whole.update(node.args[:1])
            case ast.ListComp() | ast.SetComp() | ast.DictComp():
                read_whole.update(each.iter for each in node.generators)
            case ast.Starred(value=value) | ast.Assign(targets=[ast.Tuple()], value=value):
                read_whole.add(value)
            case ast.Assign(value=ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name))):
                if name in _ITERATORS:
                    lazy.add(node.value)
    return {each.lineno for each in lazy - read_whole}


def _in_subset(node: ast.AST) -> str | None:
    if lacking := _imported(node) - {*MODULES, "__future__"}:
        # The model may no longer see its code. Any other name could be the source's own.
        name = min(lacking & sys.stdlib_module_names, default="that module")
        return f"{name} is not available; import only {', '.join(MODULES)}"
    match node:
        case ast.Yield() | ast.YieldFrom():
            return "yield is not available; build a list"
        case ast.Delete():
            return "del is not available; use pop()"
        case ast.Call(func=ast.Name(id=name)) if name in _BUILTINS:
            return f"{name}() is not available; work on the input alone"
        case ast.ClassDef(body=body) if any(getattr(it, "decorator_list", ()) for it in body):
            return "methods cannot have decorators; use plain methods"
    return None
