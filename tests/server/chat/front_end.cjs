// A front end on AG-UI's own client, whose verifier rejects any event that is out of order.
// Its arguments are the server's address and a folder that it shares with the server's tools.
const assert = require("node:assert/strict");
const { randomUUID } = require("node:crypto");
const fs = require("node:fs");
const { HttpAgent } = require("@ag-ui/client");

const [address, folder] = process.argv.slice(2);
const ledger = `${folder}/ledger`;
const tools = [{ name: "pick_color", description: "Ask for a color.", parameters: {} }];
const script = (...replies) => `script ${JSON.stringify(replies)}`;
const use = (tool, given = {}) => ({ tool, raw: JSON.stringify(given) });
const said = (agent) =>
  agent.messages.filter((m) => m.role === "assistant" && m.content).map((m) => m.content);
const connect = (key, threadId) =>
  new HttpAgent({ url: `${address}/ag-ui`, threadId, headers: { Authorization: `Bearer ${key}` } });

// The client only warns of a field that it does not know, and drops it.
console.warn = (...words) => {
  console.error(...words);
  process.exitCode = 1;
};

async function run(agent, text, more = {}) {
  if (text) agent.addMessage({ id: randomUUID(), role: "user", content: text });
  let ending;
  const onRunFinishedEvent = (finished) => void (ending = finished);
  const onRunErrorEvent = ({ event }) => void (ending = { outcome: "error", ...event });
  await agent.runAgent({ tools, ...more }, { onRunFinishedEvent, onRunErrorEvent });
  return ending;
}

async function textCallsHandoffsAndDiscards() {
  const agent = connect("alice", "text");
  const lost = { fail: "lost", transient: true, say: "Wrong" };
  const shaky = { once: `${folder}/marker`, first: lost, then: "Right" };
  const text = script(["Looking.", use("look")], use("transfer_to_expert"), shaky);
  assert.equal((await run(agent, text)).outcome, "success");
  assert.deepEqual(agent.messages.map((m) => m.content), [text, "Looking.", "ok", "Right"]);

  await run(agent, "Two");
  agent.setMessages(agent.messages.slice(0, -2));
  await run(agent, "Edited", { runId: "once" });
  await run(agent, "", { runId: "once" });
  assert.deepEqual(said(agent), ["Looking.", "Right", "heard Edited"]);
}

async function frontEndTools() {
  const agent = connect("alice", "tools");
  const ending = await run(agent, script(use("pick_color", { hint: "warm" }), "Nice."));
  const [call] = agent.messages.at(-1).toolCalls;
  assert.deepEqual([ending.outcome, ending.pendingToolCallIds], ["success", [call.id]]);
  assert.deepEqual(JSON.parse(call.function.arguments), { hint: "warm" });
  agent.addMessage({ id: randomUUID(), role: "tool", toolCallId: call.id, content: "red" });
  await run(agent);
  assert.deepEqual(agent.messages.slice(2).map((m) => m.content), ["red", "Nice."]);
}

async function interrupts() {
  const [agent, boss] = ["alice", "boss"].map((key) => connect(key, "waits"));
  const { interrupts } = await run(agent, script(use("pay_approved", { ledger }), "Paid."));
  const resume = (payload) => ({
    resume: [{ interruptId: interrupts[0].id, status: "resolved", payload }],
  });
  assert.equal((await run(agent, "", resume({ approved: true }))).outcome, "interrupt");
  assert.equal((await run(boss, "", resume())).outcome, "interrupt");
  assert.ok(!fs.existsSync(ledger));
  await run(boss, "", resume({ approved: true }));
  assert.equal((await run(agent, "Thanks", resume())).outcome, "success");
  assert.deepEqual([said(boss), said(agent)], [["Paid."], ["Paid.", "heard Thanks"]]);
}

async function errors() {
  const failing = script({ fail: "secret", transient: false, say: "Half" });
  const ending = await run(connect("alice", "fails"), failing);
  assert.deepEqual([ending.outcome, ending.message], ["error", "The turn failed."]);
  const isRefusal = ({ status, payload }) => status === 401 && payload.type === "RUN_ERROR";
  await assert.rejects(run(connect("nobody", "none"), "Hi"), isRefusal);
}

(async () => {
  for (const each of [textCallsHandoffsAndDiscards, frontEndTools, interrupts, errors]) await each();
  console.log("passed");
})();
