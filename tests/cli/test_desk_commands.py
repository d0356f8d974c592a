import json

from tests.actors.conversations.refunds import do
from tests.puppet import lines

APP = "--app", "tests.actors.conversations.refunds:swarm"


def test_a_manager_lists_and_corrects_a_background_call(agents, ledger):
    told = agents("tell", do("refund", ledger=ledger), "--session", "s", *APP)
    assert told.status == 0 and "is pending" in told.out
    (call,) = agents("pending", "--json", "--kind", "approval", "--limit", 5).json
    assert call["call_id"] in agents("pending").out
    assert agents("pending", "--after", call["call_id"]).err == "No call waits.\n"
    approve = told.offered("approve")
    assert "JSON object" in agents(*approve, "--arguments", "[1]").error(2)
    assert "do not fit" in agents(*approve, "--arguments", "{}").error()
    ran = agents(*approve, "--arguments", json.dumps(call["arguments"] | {"amount": 5}))
    assert (ran.status, lines(ledger)) == (0, ["5"]) and ran.out.endswith("Paid 5.\n")
    assert "Decision: approved." in agents(*told.offered("deny")).err
    assert "call-backgrounded" in agents("log", "s").out
    assert agents("replay", "s", "--check", *APP).status == agents("verify").status == 0


def test_tell_stays_for_the_outcome_of_a_call_that_runs(agents, ledger):
    assert agents("tell", do("pay", ledger=ledger), *APP).out.endswith("Paid 40.\n")


def test_a_chat_goes_on_while_a_call_runs(agents, ledger, gate):
    # The second message's call opens the gate that the first one's waits at.
    typed = do("pay", ledger=ledger, gate=gate), do("pay_now", ledger=gate, amount=7), "Bye"
    ran = agents("chat", *APP, piped="".join(f"{each}\n" for each in typed).encode())
    assert (ran.status, ran.out.count("Paid 40."), ran.out.count("Seen: Bye")) == (0, 1, 1)


def test_an_operator_speaks_takes_over_and_hands_back(agents, ledger):
    agents("tell", do("refund_now", ledger=ledger), "--session", "s", *APP)
    agents("tell", "Wrong order!", "--session", "s", *APP)
    assert "unread: Wrong order!" in agents("pending").out
    assert agents("say", "s", "One moment.", "--by", "ann", *APP).status == 0
    assert "operator ann: One moment." in agents("log", "s").out
    answer = agents("go-to", "s", "human", *APP).offered("answer")
    ran = agents(*answer, "--then", "back")
    assert (ran.status, ran.out) == (0, "RESULT\nSeen: Wrong order!\n")
