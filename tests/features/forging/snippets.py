"""Ordinary Python, as a model writes it. Each snippet is the body of `run(input)`."""

from textwrap import indent

INPUT = {"text": "The quick brown Fox, the lazy dog.", "n": 12, "xs": [5, 3, 8, 3, 1]}

_BODIES = r"""
class A:
    def f(self): return 1
class B(A):
    def f(self): return super().f() + 1
return B().f()
---
from dataclasses import asdict, dataclass, field
@dataclass(order=True)
class P:
    x: int
    tags: list = field(default_factory=list)
return asdict(max(P(1), P(2, ["a"])))
---
import re
return re.findall(r'''(\w+)  # a word
    ,''', input["text"], re.VERBOSE)
---
return sorted(input["text"].split(), key=str.lower)
---
import string
return input["text"].translate(str.maketrans("", "", string.punctuation))
---
from enum import Enum, auto
class Size(Enum):
    S = auto()
    M = auto()
return [Size(2).name, Size["S"].value]
---
return any("@" in e for e in ["a@b", None])
---
return all(e.isdigit() for e in ["x", None])
---
return next(10 // x for x in [5, 0])
---
return next(map(lambda x: 10 // x, [5, 0]))
---
return any(filter(lambda e: "@" in e, ["a@b", None]))
---
rest = (x for x in input["xs"])
return [sum(rest), sum(rest)]
---
xs = [1]
later = (x for x in xs)
xs.append(2)
return list(later)
---
for n in (int(x) for x in ["1", "x"]):
    return n
---
return [sum(x * x for x in input["xs"]), "-".join(map(str, input["xs"]))]
---
import heapq
return heapq.nsmallest(2, input["xs"])
---
import textwrap
return [textwrap.wrap(input["text"], 12), textwrap.shorten(input["text"], 20)]
---
import uuid
return str(uuid.uuid5(uuid.NAMESPACE_URL, input["text"]))
---
from fractions import Fraction
return str(Fraction(3, 4) + Fraction("1/6"))
---
from decimal import ROUND_HALF_UP, Decimal
return str(Decimal("2.675").quantize(Decimal("0.01"), rounding=ROUND_HALF_UP))
---
from urllib.parse import parse_qs, quote, urlparse
return [parse_qs(urlparse("s://h/p?a=1&a=2").query), quote("a b/é")]
---
from http import HTTPStatus
return HTTPStatus(404).phrase
---
from http.cookies import SimpleCookie
return SimpleCookie("a=1; b=2")["b"].value
---
import ipaddress
return ipaddress.ip_address("192.0.2.7") in ipaddress.ip_network("192.0.2.0/24")
---
import mimetypes
return mimetypes.guess_type("a.json")[0]
---
import calendar
return [calendar.monthrange(2024, 2)[1], calendar.month_name[3]]
---
from datetime import datetime, timedelta
return (datetime.strptime("31 Jan 2024", "%d %b %Y") + timedelta(days=30)).strftime("%A %F")
---
from datetime import datetime, timezone
from zoneinfo import ZoneInfo
return datetime(2024, 7, 1, tzinfo=timezone.utc).astimezone(ZoneInfo("Asia/Tokyo")).isoformat()
---
import csv, io
return list(csv.DictReader(io.StringIO('a,b\n1,"x,y"\n')))
---
import difflib
return difflib.get_close_matches("quik", input["text"].split())
---
import html
return html.unescape(html.escape("<a & b>") + "&eacute;")
---
from html.parser import HTMLParser
class Texts(HTMLParser):
    found = []
    def handle_data(self, data): self.found.append(data)
Texts().feed("<p>a<b>b</b></p>")
return Texts.found
---
import xml.etree.ElementTree as ET
return [e.get("n") for e in ET.fromstring('<a><b n="1"/><b n="2"/></a>')]
---
import hashlib, hmac
return hmac.new(b"k", input["text"].encode(), hashlib.sha256).hexdigest()
---
import base64, zlib
return zlib.decompress(base64.b64decode(base64.b64encode(zlib.compress(b"abc")))).decode()
---
import struct
return struct.unpack(">HH", struct.pack(">I", 65538))
---
from operator import itemgetter
from itertools import groupby
return {k: len(list(g)) for k, g in groupby(sorted(["ab", "ac", "b"]), itemgetter(0))}
---
from itertools import count, islice
return list(islice((n for n in count(1) if n % 7 == 0), 3))
---
from collections import Counter, defaultdict, deque, namedtuple
P = namedtuple("P", "x y")
d = defaultdict(list)
d["a"].append(P(1, 2)._asdict())
return [d, Counter(input["xs"]).most_common(1), list(deque(input["xs"], maxlen=2))]
---
from functools import lru_cache, reduce
@lru_cache(maxsize=None)
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
return reduce(lambda a, b: a + b, [fib(n) for n in range(input["n"])])
---
def chunks(xs, n):
    for at in range(0, len(xs), n):
        yield xs[at : at + n]
return list(chunks(input["xs"], 2))
---
d = dict(input)
del d["text"]
return d
---
class Box:
    def __init__(self, w): self.w = w
    @property
    def area(self): return self.w**2
    @classmethod
    def unit(cls): return cls(1)
return Box.unit().area
---
class Invalid(ValueError): pass
try:
    raise Invalid("no")
except ValueError as error:
    return [type(error).__name__, str(error)]
---
match input:
    case {"xs": [first, *rest]}: return [first, len(rest)]
---
return [f"{1234567.891:,.2f}", f"{input['n']:08b}", "%5.1f%%" % 12.34, "{:>4}".format("a")]
---
import statistics
return [statistics.median(input["xs"]), round(statistics.stdev(input["xs"]), 6)]
---
import unicodedata
return unicodedata.normalize("NFKD", "Crème").encode("ascii", "ignore").decode()
---
import ast
return [ast.literal_eval("{'a': [1]}"), type(ast.parse("1+2", mode="eval").body).__name__]
---
from pathlib import PurePosixPath
import os.path
return [PurePosixPath("a/b.tar.gz").suffixes, os.path.normpath("a/../b")]
---
from email.utils import parseaddr
return parseaddr("Sales <sales@example.com>")
---
import colorsys
return colorsys.rgb_to_hsv(1, 0.5, 0)
---
import random
return random.Random(7).sample(range(100), 3)
---
import sqlite3
return sqlite3.connect(":memory:").execute("select 1 + ?", [input["n"]]).fetchone()
---
import shlex, fnmatch
return fnmatch.filter(shlex.split("a.py 'b c.py' d.txt"), "*.py")
---
import tomllib, configparser
(ini := configparser.ConfigParser()).read_string("[a]\nb = 1")
return [tomllib.loads("a = [1]"), ini.getint("a", "b")]
---
from contextlib import suppress
from typing import NamedTuple
class R(NamedTuple):
    a: int
with suppress(KeyError):
    input["none"]
return R(1)._replace(a=2).a
---
from graphlib import TopologicalSorter
return list(TopologicalSorter({"b": ["a"], "c": ["b"]}).static_order())
---
import asyncio
async def one(): return 1
return asyncio.run(one())
---
import math, cmath
return [math.comb(10, 3), math.isqrt(99), round(abs(cmath.sqrt(-4)), 3), pow(3, -1, 7)]
"""
SNIPPETS = [
    f"def run(input):\n{indent(each, '    ')}\n" for each in _BODIES.strip().split("\n---\n")
]
LAZY = SNIPPETS[6:15]
