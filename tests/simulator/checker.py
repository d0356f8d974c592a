"""Holds the log to the promises, against the ledger. The simulator and the chaos run share it."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from tests.simulator import app, bursts, deliveries, desk, edits, trips
from tests.simulator.internals import CHILD, encode

RULES = {
    **bursts.RULES,
    **desk.RULES,
    **trips.RULES,
    "lost": "1: A message that was accepted is in the log.",
    "early": "1: No tool starts, and no client is told, before the commit.",
    "told": "1: A reply or a stream says what the log says.",
    "open": "2: Every turn ends.",
    "asked again": "2: A model is asked again only after a fault.",
    "failed": "2, 10: A turn fails, or a client's call raises, only for a cause in the ledger.",
    "cancelled": "2: A turn or a call is cancelled only for a cause in the ledger.",
    "twice": "3: A call starts at most once, unless its tool is idempotent.",
    "outcome": "3: A call's result says what it did.",
    "unknown": "3: An outcome is unknown only for a cause in the ledger.",
    "repeat": "3: A repeat of an unknown call waits for a person.",
    "unapproved": "3: A call that needs approval, as any with an effect does in a fork, has it.",
    "outlived": "3: A child that has timed out is stopped before its call has a result.",
    "late": "3: An approval after the deadline runs nothing.",
    "order": "4: A session's turns run one at a time, in the order of arrival.",
    "doubled": "4: A repeated key runs nothing.",
    "malformed": "5: Each call has one result, in the log and in every request.",
    "replay": "6: `replay --check` finds no difference, and calls no model or tool.",
    "request": "6: The log gives each request as the model saw it.",
    "cost": "7: What a request holds of earlier turns fits the window.",
    "leak": "8: No key and no `deps` reach the log.",
    "dropped": "9: A message or a result reaches the model, or the cut is marked.",
    "escaped": "10: No exception reaches a process's event loop.",
    "projected": "11: A projection counts each stored event once, and no erased one.",
    "deps": "A tool gets its client's `deps`.",
    "policy": "A message is refused if, and only if, the policy objects.",
    "state": "A session's state holds each change of an `ok` call, once.",
    **edits.RULES,
    **deliveries.RULES,
    "erased": "An erased session is gone, with its children.",
}
_ENDS_PROCESSES = ("kill actor", "kill runtime", "depose", "deploy", "chaos", "exit", "poison")
_CUTS_CALLS_OFF = (*_ENDS_PROCESSES, "freeze", "outage")
_SLACK = 0.25
"""Seconds by which a fault may precede the commit of a step that was decided before it."""


@dataclass
class Turn:
    session: str
    number: int
    text: str | None = None
    answer: str = ""
    events: list = field(default_factory=list, repr=False)
    endings: list = field(default_factory=list, repr=False)
    """A turn that is retried has more than one."""

    @property
    def status(self):
        marks = [each for each in self.events if each.type in ("turn-resumed", "turn-ended")]
        return getattr(marks[-1], "status", None) if marks else None


class Call:
    def __init__(self, turn, event):
        self.turn, self.id, self.tool, self.asked = turn, event.call_id, event.tool, event
        self.pays = event.tool in app.PAYING and not event.question
        """A question only stands for a child's call, and runs nothing."""
        self.events = defaultdict(list)

    def __repr__(self):
        return f"Call {self.id} of {self.tool} in turn {self.turn.number} of {self.turn.session}"

    @property
    def result(self):
        return next(iter(self.events["tool-result"]), None)

    @property
    def outcome(self):
        return self.result and self.result.outcome


def turns_in(sessions):
    """A fork's turns are those that it has had since it was made."""
    turns = {}
    for session, events in sessions.items():
        forked = [each.commit for each in events if each.type == "forked"]
        copied = max((each.seq for each in events if each.commit in forked), default=0)
        for event in (each for each in events[copied:] if each.type != "feedback" and each.turn):
            if event.type == "message-received":  # It names a turn that may never start.
                continue
            turn = turns.setdefault((session, event.turn), Turn(session, event.turn))
            turn.events.append(event)
            if event.type == "message" and event.role != "system" and not event.received:
                setattr(turn, "text" if event.role == "user" else "answer", event.text)
            elif event.type == "turn-ended":
                turn.endings.append(event)
    return list(turns.values())


def violations(sessions, ledger, wait_timeout=None, stored=b""):
    """Each broken rule, as its name and a sentence. `stored` is any more of the store's bytes."""
    others = {name: each for name, each in sessions.items() if not name.startswith(trips.PREFIX)}
    checker = _Checker(others, ledger, wait_timeout)
    yield from checker.violations()
    yield from bursts.violations(sessions, ledger)
    yield from desk.violations(sessions, ledger)
    yield from trips.violations(sessions, ledger)
    yield from edits.violations(sessions, ledger)
    everything = b"".join([stored, *(encode(e) for events in sessions.values() for e in events)])
    if app.SECRET.encode() in everything:
        yield "leak", "The store holds a key or deps."


def _grouped(notes, name):
    groups = defaultdict(list)
    for each in notes:
        groups[getattr(each, name)].append(each)
    return groups


class _Checker:
    def __init__(self, sessions, ledger, wait_timeout):
        self._ledger, self._wait_timeout, self._all = ledger, wait_timeout, sessions
        self._erased = {each.session for each in ledger.read("erasing")}
        self._sessions = {
            name: events
            for name, events in sessions.items()
            if not self._erased & {name, events[0].parent}
        }
        self._turns = {(each.session, each.number): each for each in turns_in(self._sessions)}
        self._calls = {}
        for turn in self._turns.values():
            for event in turn.events:
                if event.type == "tool-call":
                    self._calls.setdefault(event.call_id, Call(turn, event))
                if call := self._calls.get(getattr(event, "call_id", None)):
                    call.events[event.type].append(event)
        self._commits = {each.id: each.time for each in ledger.read("commit")}
        self._starts = _grouped(ledger.read("start"), "call")
        self._faults = ledger.read("fault", "exit")
        self._answers = _grouped(ledger.read("approved", "denied"), "session")
        self._stops = _grouped(ledger.read("stopping"), "session")
        self._stopped = {each.id: each.time for each in ledger.read("stopped")}
        self._requests = _grouped(ledger.read("request"), "text")

    def violations(self):
        for session, events in self._sessions.items():
            yield from self._order(session, events)
        yield from self._messages()
        yield from self._replies()
        for turn in self._turns.values():
            yield from self._ending(turn)
            yield from self._model_calls(turn)
        for call in self._calls.values():
            yield from self._call(call)
            yield from self._cause_of_result(call)
            yield from self._approval(call)
            yield from self._timeout(call)
        yield from self._repeats()
        yield from self._notes()

    def _notes_of(self, *kinds):
        return [each for each in self._ledger.read(*kinds) if each.session not in self._erased]

    def _when(self, event):
        """The time of its commit on the ledger's clock, which never jumps."""
        return self._commits.get(event.commit, event.time)

    def _parent(self, turn):
        """The call that a child's turn serves."""
        is_child = self._sessions[turn.session][0].parent
        return self._calls.get(turn.session.removeprefix(CHILD)) if is_child else None

    def _top(self, call):
        return self._parent(call.turn) or call

    def _top_turn(self, turn):
        return parent.turn if (parent := self._parent(turn)) else turn

    def _struck(self, first, last, kinds=None):
        """The faults between two events."""
        start, end = self._when(first) - _SLACK, self._when(last) if last else math.inf
        return [
            each
            for each in self._faults
            if each.time <= end and each.until >= start
            if kinds is None or getattr(each, "kind", "exit") in kinds
        ]

    def _was_stopped(self, turn, last):
        """Whether a client asked for a stop while the turn ran, or its parent gave it up."""
        top = self._top_turn(turn)
        if top is not turn and any(getattr(e, "status", None) == "failed" for e in top.events):
            return True
        if top is not turn and self._has_had_its_time(self._parent(turn)):
            return True
        start, end = self._when(top.events[0]), self._when(last)
        return any(
            each.time <= end and self._stopped.get(each.id, math.inf) >= start
            for each in self._stops[top.session]
        )

    def _has_had_its_time(self, call):
        """A process that dies while it stops a child leaves no record of the time-out."""
        if call.tool != "hurry" or not (call.result and call.events["tool-started"]):
            return False
        first = call.events["tool-started"][0]
        return call.result.code == "timeout" or self._struck(first, call.result, _CUTS_CALLS_OFF)

    def _timeout(self, call):
        child = self._turns.get((CHILD + call.id, 1))
        if not (child and call.result and call.result.code == "timeout"):
            return
        if not child.status or self._when(child.endings[-1]) > self._when(call.result):
            yield "outlived", f"The child of {call} went on after its time-out."

    def _order(self, session, events):
        if [each.seq for each in events] != list(range(1, len(events) + 1)):
            yield "order", f"The events of {session} are not numbered from 1 without a gap."
        number, is_open = 0, False
        for each in events:
            if (
                each.type in ("turn-started", "turn-ended")
                or getattr(each, "after", "") == "failure"
            ):
                number += each.type == "turn-started"
                if each.turn != number or is_open != (each.type == "turn-ended"):
                    yield "order", f"The turns of {session} overlap at event {each.seq}."
                    return
                is_open = not is_open

    def _messages(self):
        own = [each for each in self._turns.values() if each.text and not self._parent(each)]
        own = [each for each in own if not bursts.is_burst(each.session)]
        own = [each for each in own if not edits.is_regenerated(each)]
        stored = Counter((each.session, each.text) for each in own)
        numbers = {(each.session, each.text): each.number for each in own}
        asked, latest = set(), Counter()
        for each in self._notes_of("asked", "accepted", "told"):
            message = each.session, each.text
            if each.what == "asked":
                if message not in asked and 0 < numbers.get(message, 0) <= latest[each.session]:
                    yield "order", f"{message} ran before a message that had been accepted."
                asked.add(message)
            else:
                latest[each.session] = max(latest[each.session], each.turn)
                if not stored[message]:
                    yield "lost", f"{message} was accepted, and had no turn."
        for message, count in stored.items():
            if count > (message in asked):
                yield "doubled", f"{message} is in the log {count} times."

    def _replies(self):
        for told in self._notes_of("accepted", "told"):
            turn = self._turns.get((told.session, told.turn))
            if turn is None or turn.text != told.text:
                yield "told", f"{told} names the turn {turn}."
                continue
            basis = turn.events[:1]
            if told.what == "told" and told.status != "waiting":
                basis = [each for each in turn.endings if each.status == told.status]
                is_its_own = told.answer == turn.answer and told.answer.startswith(
                    told.text.split()[0]
                )
                if not basis or (told.status == "done" and not is_its_own):
                    yield "told", f"{told} differs from {turn}, which is {turn.status}."
            if basis and self._when(basis[0]) > told.time:
                yield "early", f"{told} came before its commit."
        for each in self._notes_of("streamed"):
            if each.shown != each.answer:
                yield "told", f"A stream showed {each.shown!r} of {each.answer!r}."

    def _ending(self, turn):
        if turn.status is None:
            yield "open", f"{turn} never ended."
        is_forbidden = "!forbidden" in (turn.text or "")
        if turn.status == ("done" if is_forbidden else "refused"):
            yield "policy", f"{turn} is {turn.status}."
        for ending in turn.endings:
            if ending.status == "cancelled" and not self._was_stopped(turn, ending):
                if not self._was_suspended(self._top_turn(turn)):
                    yield "cancelled", f"Nobody cancelled {turn}."
            elif ending.status == "failed" and not self._explains(turn, ending):
                yield "failed", f"No fault explains why {turn} failed: {ending.error}"

    def _was_suspended(self, turn):
        """The next message cancels the calls that a turn without its `deps` has left open."""
        return any(getattr(each, "suspends", False) for each in turn.events)

    def _explains(self, turn, ending):
        top, error = self._top_turn(turn), ending.error
        deaths = self._struck(top.events[0], ending, _ENDS_PROCESSES)
        if "times without progress" in error or "The actor of agent" in error:
            kinds = Counter(getattr(each, "kind", "") for each in deaths)
            # Until its neighbours are suspects, another turn's poison counts against them too.
            counted = len(deaths) - max(0, kinds["poison"] - 2)
            return counted >= 3 or "chaos" in kinds or "poison" in (turn.text or "")
        if "invalid replies" in error:
            words = turn.text.split()
            return "!mute" in words or words.count("invented:o") + ("!empty" in words) > 2
        if "overflows the window" in error:
            return "!overflow" in turn.text
        if "retry(" in error:  # The process that had the deps or the key has died, or is another.
            owners = {each.owner for each in (*top.events, *turn.events) if hasattr(each, "owner")}
            has_waited = getattr(turn.events[0], "received", None)
            return bool(deaths or has_waited) or len(owners) > 1
        return False

    def _model_calls(self, turn):
        if bursts.is_burst(turn.session):
            return
        requests = self._requests.get(turn.text, [])
        if requests and "!forbidden" in turn.text:
            yield "policy", f"The model saw {turn}."
        if turn.status == "done" and not requests:
            yield "dropped", f"The model never saw {turn}."
        if self._parent(turn) or not requests:  # Two children may be given the same text.
            return
        if any(e.text == turn.text and edits.is_regenerated(e) for e in self._turns.values()):
            return  # The requests of turns with one text cannot be told apart.
        last = turn.endings[-1] if turn.status else None
        allowed = ("!down" in turn.text) + ("!overflow" in turn.text)
        again = len(requests) - len({each.number for each in requests})
        if again > allowed and not self._struck(turn.events[0], last, _CUTS_CALLS_OFF):
            yield "asked again", f"The model was asked {again} more times in {turn}."
        replies = sum(each.type == "model-replied" for each in turn.events)
        if replies > len(turn.text.split()) and "!mute" not in turn.text:
            yield "asked again", f"{turn} has {replies} replies."

    def _call(self, call):
        starts, recorded = self._starts.get(call.id, []), call.events["tool-started"]
        if len(call.events["tool-call"]) != 1 or len(call.events["tool-result"]) != 1:
            if call.result or not self._was_suspended(call.turn):
                yield "malformed", f"{call} has {len(call.events['tool-result'])} results."
            return
        if len(starts) > len(recorded) or any(
            self._when(event) > start.time for event, start in zip(recorded, starts, strict=False)
        ):
            yield "early", f"{call} started before that was stored."
        is_idempotent = call.tool in ("look", "charge", "charge_later", "measure")
        if not is_idempotent and max(len(starts), len(recorded)) > 1:
            yield "twice", f"{call} started more than once."
        took_effect = self._ledger.is_marked(f"effect-{call.id}")
        for each in call.events["call-reconciled"]:
            if each.took_effect != took_effect:
                yield "outcome", f"{call} was reconciled as the opposite of what it did."
        if call.outcome == "ok" and not recorded and "turns out to have" in call.result.content:
            return
        if desk.is_no_attempt(call.result) and not recorded:
            return
        is_known = call.outcome != "unknown"
        if call.pays and is_known and (call.outcome == "ok") != took_effect:
            yield "outcome", f"{call} is {call.outcome}, which is not what it did."
        if call.outcome == "ok" and not _has_own_result(call):
            yield "outcome", f"{call} has the result {call.result.content!r}."

    def _cause_of_result(self, call):
        if call.outcome not in ("unknown", "cancelled") or call.result.withdrawn:
            return
        turn, result = call.turn, call.result
        is_failing = any(getattr(each, "status", None) == "failed" for each in turn.events)
        if (
            is_failing
            or self._was_stopped(turn, result)
            or self._was_suspended(self._top_turn(turn))
        ):
            return  # The turn's failure needs a cause of its own.
        if call.outcome == "unknown":
            if call.tool == "hurry" and result.code == "timeout":
                return
            if result.expired and not call.events["tool-started"]:
                return
            hows = {each.how for each in self._starts.get(call.id, ())}
            first = (call.events["tool-started"] or [result])[0]
            if hows & {"hang", "stall", "drop", "linger"} or self._struck(
                first, result, _CUTS_CALLS_OFF
            ):
                return
            if child := self._turns.get((CHILD + call.id, 1)):
                results = [getattr(each, "outcome", None) for each in child.events]
                if child.status != "done" or "unknown" in results:
                    return
        yield call.outcome, f"No fault explains why {call} is {call.outcome}: {result.content}"

    def _answers_to(self, call, what):
        """A child's wait is answered in its parent, under another id."""
        answers = [e for e in self._answers[self._top(call).turn.session] if e.what == what]
        if not self._parent(call.turn):
            return [each for each in answers if each.call == call.id]
        return [e for e in answers if (e.tool, e.arguments) == (call.tool, call.asked.arguments)]

    def _is_approved(self, call):
        return bool(call.events["call-approved"] and self._answers_to(call, "approved"))

    def _approval(self, call):
        events = self._sessions[self._top(call).turn.session]
        needs_it = call.tool.startswith("refund") or any(each.type == "forked" for each in events)
        if needs_it and call.pays and call.id in self._starts and not self._is_approved(call):
            yield "unapproved", f"{call} ran without approval."
        if self._wait_timeout and call.events["call-approved"] and not self._parent(call.turn):
            approved = call.events["call-approved"][-1]
            wait = [each for each in call.events["call-waiting"] if each.seq < approved.seq][-1]
            in_time = [
                each
                for each in self._answers_to(call, "approved")
                if each.clock <= wait.time + self._wait_timeout + 1e-4
            ]
            jumps = self._struck(wait, approved, ["jump clock"])
            if not in_time and not any(each.seconds < 0 for each in jumps):
                yield "late", f"{call} was approved after its deadline."

    def _repeats(self):
        families = defaultdict(list)
        for call in self._calls.values():
            families[self._top(call).turn.session].append(call)
        for calls in families.values():
            paying = [each for each in calls if each.pays]
            started = [e for e in paying if e.id in self._starts and e.events["tool-started"]]
            for earlier in (each for each in paying if each.outcome == "unknown"):
                for call in started:
                    if self._repeats_unasked(call, earlier, calls):
                        yield "repeat", f"{call} ran unasked, after the unknown {earlier}."

    def _repeats_unasked(self, call, earlier, family):
        start = call.events["tool-started"][0]
        if call.turn.session == earlier.turn.session:
            follows = earlier.result.seq < start.seq
        else:  # The model of another session has made the call since the result was stored.
            follows = self._when(earlier.result) < self._when(call.asked)
        turn = self._top(call).turn
        if turn is self._top(earlier).turn:
            is_repeat = call.tool == earlier.tool or {call.tool, earlier.tool} == {*app.RENAMED}
        else:
            is_equal = call.asked.arguments == earlier.asked.arguments
            is_repeat = call.tool == earlier.tool and (is_equal or call.tool in app.GUARDED)
        if not (follows and is_repeat) or self._is_approved(call):
            return False
        for each in earlier.events["call-reconciled"]:
            # Of an effect, the model must have known when it made the call.
            if self._when(each) <= self._when(self._top(call).asked if each.took_effect else start):
                return False
        for other in family:
            for wait in other.events["call-waiting"]:
                if earlier.id in wait.repeats and self._when(wait) <= self._when(start):
                    is_denied = other.outcome == "denied" and not other.result.expired
                    is_past = self._top(other).turn.number < turn.number
                    if self._is_approved(other) or (is_denied and is_past):
                        return False
        return True

    def _notes(self):
        read = self._ledger.read
        for each in read("start"):
            if each.deps != app.deps_of(each.client):
                yield "deps", f"Call {each.call} got the deps {each.deps!r}."
            is_kept = each.session in self._sessions and not self._erased & {each.session}
            if is_kept and each.call not in self._calls:
                yield "early", f"Call {each.call} started, and is not in the log."
        for each in read("request"):
            if each.past > 4 * app.KEEP_TOKENS:
                yield "cost", f"A request for {each.text!r} had {each.past} earlier characters."
        for each in read("malformed"):
            yield "malformed", f"A model was sent a malformed request: {each.error}"
        for each in read("dropped"):
            yield "dropped", f"A request lacked {each.lost}, and did not say so."
        for each in read("escaped"):
            yield "escaped", f"{each.error} reached the event loop of {each.process}."
        for each in read("raised"):
            yield "failed", f"{each.action} raised {each.error}."
        for each in self._notes_of("state"):
            events = self._sessions[each.session]
            ids = {e.call_id for e in events if e.type == "tool-call" and e.tool == "count"}
            oks = [e for e in events if getattr(e, "outcome", "") == "ok" and e.call_id in ids]
            # A fork may have been cut between a call's change and its result.
            cuts = sum((a.type, b.type) == ("state-changed", "forked") for a, b in pairwise(events))
            if each.value != len(oks) + cuts:
                yield "state", f"{each.session} counts {each.value} after {len(oks)} calls."
        for each in read("erased"):
            if each.session in self._all and self._all[each.session][0].commit in each.commits:
                yield "erased", f"{each.session} is still there."
        for session, (created, *_) in self._all.items():
            if created.parent and created.parent not in self._all:
                yield "erased", f"{session} has outlived its parent {created.parent}."


def _has_own_result(call):
    content, arguments = call.result.content, call.asked.arguments
    if call.asked.question or call.asked.handoff or call.tool == "withdraw_call":
        return True
    if corrected := call.result.corrected:
        content, arguments = content.partition("\n")[2], corrected
    if call.tool in app.CHILDREN:
        return content.startswith(f"{arguments['input'].split()[0]} is answered")
    own = "signed" if call.tool == "sign" else app.result_of(call.tool, arguments["order"])
    return content[: app.SHOWN_CHARS] == own[: app.SHOWN_CHARS]
