// The list of sessions, and its filters.

import { alarm, badge, h, put } from "./dom.js";
import { batches, href, settle } from "./places.js";
import { count, date, number, recently } from "./words.js";

const STATUSES = ["running", "waiting", "done", "cancelled", "refused", "failed"];
const AGES = new Map([
  ["", "Any time"],
  ["3600", "Last hour"],
  ["86400", "Last 24 hours"],
  ["604800", "Last 7 days"],
  ["range", "Between…"],
]);
const RATINGS = [
  ["", "Any or none"],
  ...["0.25", "0.5", "0.75", "1"].map((score) => [score, `Below ${score}`]),
];
const FIRST = 50;
const MOST = 5000;
const WARNINGS = 3;

function filters(place) {
  const field = (label, control) => h("label", {}, h("span", {}, label), control);
  const options = (pairs) => pairs.map(([value, text]) => h("option", { value }, text));
  const statuses = [["", "Any status"], ...STATUSES.map((each) => [each, each])];
  const hint = "An id, a client, or words from a message";
  const form = h(
    "form.filters",
    { role: "search", onsubmit: (event) => event.preventDefault() },
    field("Search", h("input", { name: "q", type: "search", placeholder: hint })),
    field("Client", h("input", { name: "client", type: "search", placeholder: "Any client" })),
    field("Status", h("select", { name: "status" }, options(statuses))),
    field("Feedback", h("select", { name: "below" }, options(RATINGS))),
    field("Active", h("select", { name: "age" }, options([...AGES]))),
    h(
      "div.range",
      {},
      field("From", h("input", { name: "from", type: "datetime-local" })),
      field("To", h("input", { name: "to", type: "datetime-local" })),
    ),
  );
  for (const control of form.elements) control.value = place[control.name] ?? "";
  return form;
}

function times({ age, from, to }) {
  if (age !== "range") return { since: age && Date.now() / 1000 - Number(age) };
  // The last minute is included whole.
  return { since: Date.parse(from) / 1000, until: Date.parse(to) / 1000 + 60 };
}

function row({ session, at, before, match, text, damaged }) {
  return h(
    "tr",
    {},
    h(
      "td",
      {},
      h("a.name", { href: href({ session: session.id, at }) }, session.id),
      h("p.glimpse", {}, damaged, before, match && h("mark", {}, match), text),
    ),
    h("td", {}, session.client),
    h("td", {}, session.swarm),
    h("td", {}, badge(damaged ? "damaged" : session.status)),
    h("td.number", {}, number(session.seq)),
    h("td.number", { title: `Created ${date(session.created)}` }, recently(session.updated)),
  );
}

function table(body) {
  const heads = ["Session", "Client", "Swarm", "Status"].map((name) => h("th", {}, name));
  const numbers = ["Events", "Changed"].map((name) => h("th.number", {}, name));
  return h("table.sessions", {}, h("thead", {}, h("tr", {}, heads, numbers)), body);
}

/** `visited` is told the URL of each search, so that a session can lead back to it. */
export function showSearch(place, left, visited) {
  const form = filters(place);
  const [body, warnings, status] = [h("tbody"), h("div"), h("p.muted", { role: "status" })];
  const more = h(
    "button",
    { hidden: true, onclick: () => search(Math.min(limit * 4, MOST)) },
    "Show more",
  );
  let [running, limit, typing] = [new AbortController(), FIRST, undefined];

  function take(line, isFiltered) {
    const found = body.children.length;
    if (line.session) body.append(row(line));
    else if (line.error) warnings.append(alarm(line.error));
    else if (line.damage)
      warnings.children.length < WARNINGS &&
        warnings.append(alarm(`${line.damage} It was searched up to there.`));
    else if (line.of)
      put(status, `Searching messages: ${number(line.searched)} of ${count(line.of, "session")}…`);
    else if (!found)
      put(status, isFiltered ? "No session matches." : "This store has no sessions yet.");
    else put(status, `${line.more ? "The first " : ""}${count(found, "session")}`);
    more.hidden = !line.more || limit === MOST;
  }

  async function search(wanted) {
    running.abort();
    [running, limit] = [new AbortController(), wanted];
    const signal = AbortSignal.any([left, running.signal]);
    const asked = Object.fromEntries(new FormData(form));
    form.querySelector(".range").hidden = asked.age !== "range";
    settle(asked);
    visited(href(asked));
    const query = {
      q: asked.q,
      client: asked.client,
      status: asked.status,
      feedback_below: asked.below,
      limit,
      ...times(asked),
    };
    const stale = [body, warnings];
    put(status, "Searching…");
    try {
      for await (const lines of batches("sessions", query, signal)) {
        for (const each of stale.splice(0)) put(each);
        for (const line of lines) take(line, Object.values(asked).some(Boolean));
      }
    } catch (error) {
      if (!signal.aborted) put(warnings, alarm(error.message));
    }
  }

  form.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(() => left.aborted || search(FIRST), 200);
  });
  search(FIRST);
  queueMicrotask(() => form.elements.q.focus());
  return h(
    "main.search",
    {},
    h("h1", {}, "Sessions"),
    form,
    warnings,
    h("div.tally", {}, status),
    table(body),
    h("div.tally", {}, more),
  );
}
