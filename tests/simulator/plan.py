"""An episode's plan: what clients do and which faults strike, as data that a seed gives."""

from dataclasses import dataclass, replace
from random import Random

from tests.simulator import bursts, desk, trips
from tests.simulator.app import MISBEHAVIOURS, QUIRKS
from tests.simulator.edits import with_edits
from tests.simulator.projections import SCOPES

POINTS = ("before commit", "after commit", "before effect", "after effect", "model")


@dataclass(frozen=True)
class Send:
    at: float
    session: str
    text: str
    runtime: int = 0
    way: str = "send"
    """Or "stream", "twice" (to both runtimes), "interrupt", "with key", or "leave" once stored."""
    answer: str = "approve"
    """What becomes of its waits. Or "deny", "twice", "both", "late", "elsewhere" or "ignore"."""
    back: int = 1
    """With the way "edit", which of the client's messages it replaces, counted from the last."""


@dataclass(frozen=True)
class Cancel:
    at: float
    session: str
    runtime: int = 0


@dataclass(frozen=True)
class Fork:
    at: float
    session: str
    to: str
    share: float = 1
    """How much of the session is copied."""
    runtime: int = 0


@dataclass(frozen=True)
class Erase:
    at: float
    session: str
    runtime: int = 0


@dataclass(frozen=True)
class Project:
    """Reads the projection of that scope through both runtimes at once."""

    at: float
    session: str
    scope: str


@dataclass(frozen=True)
class Fault:
    """With a `point`, it strikes the process that next comes there, after `skip` have passed."""

    at: float
    kind: str
    point: str | None = None
    skip: int = 0
    seconds: float = 0
    runtime: int = 0


@dataclass(frozen=True)
class Plan:
    actions: tuple
    seed: str = "0"
    """It fixes the schedule, the latencies and the ids."""
    loads_deps: bool = True
    renames: bool = False
    """Whether a tool has a new name in runtime 1, and in each runtime that replaces another."""
    redacts: bool = False
    """Whether clients add a secret to their messages, which `transform_input` takes out."""
    delivers: bool = False
    """Whether the swarm has a subscription, a hook that is told and an adapter."""
    idle_timeout: float = 900


FAULTS = {
    "kill actor": 10,
    "kill runtime": 4,
    "refuse commit": 2,
    "delay commit": 2,
    "lose answer": 4,
    "outage": 2,
    "freeze": 3,
    "depose": 1.5,
    "jump clock": 2,
    "deploy": 1.5,
}
POISONS = ("!poison", "charge:q-poison", "clerk:look:q-poison")
_WAYS = {"send": 6, "stream": 3, "twice": 2, "interrupt": 2, "leave": 2, "with key": 1}
_ANSWERS = {"approve": 4, "deny": 3, "twice": 1, "both": 1, "late": 1, "elsewhere": 2, "ignore": 1}
_TOOLS = {"pay": 5, "ship": 4, "refund": 2, "charge": 2, "wire": 2, "look": 2}


def generate(seed):
    plan = _with_poison(with_edits(_with_hurry(_generate(seed))))
    return replace(plan, delivers=Random(f"deliveries {seed}").random() < 0.3)


def _with_hurry(plan):
    """One message in three gives its children too little time for a slow tool."""
    random = Random(f"hurry {plan.seed}")
    actions = [
        replace(each, text=each.text.replace("clerk:", "hurry:"))
        if isinstance(each, Send) and random.random() < 1 / 3
        else each
        for each in plan.actions
    ]
    return replace(plan, actions=tuple(actions))


def _with_poison(plan):
    """In one episode of five, a message kills its process every time, beside slow ones."""
    random = Random(f"poison {plan.seed}")
    if random.random() >= 0.2:
        return plan
    at, runtime = round(random.uniform(0.5, 2), 3), random.randrange(2)
    scripts = ["!slow", "charge:p-long", "clerk:look:p-long", random.choice(POISONS)]
    sends = [
        Send(at + 0.05 * n, f"p{n}", f"mp{n} {script}", runtime) for n, script in enumerate(scripts)
    ]
    return replace(plan, actions=tuple(sorted([*plan.actions, *sends], key=lambda each: each.at)))


def _generate(seed):
    """Each episode has only some kinds of fault, so that the common ones hide no rare one."""
    random = Random(seed)
    span, sessions = random.choice([2, 5, 10]), ["s0", "s1", "s2"][: random.randint(1, 3)]
    kinds = {kind: FAULTS[kind] for kind in random.sample([*FAULTS], random.randint(2, 8))}
    renames = random.random() < 0.2
    tools = _TOOLS | {"wire": 30} if renames else _TOOLS
    calls, actions = {}, []
    for number, at in enumerate(sorted(round(random.uniform(0.1, span), 3) for _ in range(14))):
        session, runtime, roll = random.choice(sessions), random.randrange(2), random.random()
        if roll < 0.08:
            actions.append(Cancel(at, session, runtime))
        elif roll < 0.14 and session in calls:
            sessions.append(fork := f"f{number}")
            calls[fork] = [*calls[session]]
            actions.append(Fork(at, session, fork, random.choice([1, 0.8, 0.5]), runtime))
        elif roll < 0.16:
            sessions[sessions.index(session)] = f"n{number}"
            actions.append(Erase(at, session, runtime))
        else:
            script = _script(random, tools, number, calls.setdefault(session, []))
            text = " ".join([f"m{number}", *script])
            manner = _pick(random, _WAYS), _pick(random, _ANSWERS)
            actions.append(Send(at, session, text, runtime, *manner))
    actions += bursts.generate(seed, span)
    actions += desk.generate(seed, span)
    actions += trips.generate(seed, span)
    starts = [each.at for each in actions]
    for _ in range(random.choice([2, 8, 16, 24])):
        at = round(random.choice(starts) + random.choice([0, 0, 0.05, 1, 3]) * random.random(), 3)
        actions.append(_fault(random, at, _pick(random, kinds)))
    reader = Random(f"projections {seed}")
    for near in reader.sample([each for each in actions if hasattr(each, "session")], 4):
        at = round(near.at + reader.choice([0, 0.02, 0.3]) * reader.random(), 3)
        actions.append(Project(at, near.session, reader.choice(SCOPES)))
    return Plan(
        tuple(sorted(actions, key=lambda each: each.at)),
        seed,
        loads_deps=random.random() < 0.7,
        renames=renames,
        idle_timeout=random.choice([900, 0.3]),
    )


def _pick(random, weights):
    return random.choices([*weights], weights.values())[0]


def _script(random, tools, number, earlier):
    def new_call():
        how = random.choice([*MISBEHAVIOURS, "big"]) if random.random() < 0.45 else None
        earlier.append(f"{_pick(random, tools)}:o{number}.{len(earlier)}{f'-{how}' * bool(how)}")
        return earlier[-1]

    def by_any_path(call):
        return f"clerk:{call}" if random.random() < 0.25 else call

    words = []
    for _ in range(random.choice([0, 1, 1, 1, 2])):
        if (roll := random.random()) < 0.2:
            others = ["transfer", "invented:o", "sign:o", "count:a", "count:a+count:b"]
            words.append(random.choice(others))
        elif roll < 0.35:
            calls = [*earlier[-2:], new_call(), new_call()]
            words.append("+".join(map(by_any_path, random.sample(calls, min(3, len(calls))))))
        else:
            call = random.choice(earlier[-2:]) if earlier and roll < 0.55 else new_call()
            words.append(by_any_path(call))
            words += [f"?{by_any_path(call)}" for _ in range(random.choice([0, 1, 1, 2]))]
    return words + random.choices([*QUIRKS, "!long", "!long"], k=random.random() < 0.35)


def _fault(random, at, kind):
    point = {
        "refuse commit": "before commit",
        "delay commit": "before commit",
        "lose answer": "after commit",
    }.get(kind, random.choice([*POINTS, *POINTS[:2], None]))
    seconds = {
        "outage": random.choice([0.05, 0.5, 2]),
        "freeze": random.choice([0.1, 0.7, 2]),
        "depose": random.choice([1.2, 3]),
        "jump clock": random.choice([-3600, -2, 2, 3600]),
        "deploy": random.choice([0, 0.3, 3]),
    }.get(kind, 0)
    return Fault(at, kind, point, random.choice([0, 0, 1, 2, 4]), seconds, random.randrange(2))
