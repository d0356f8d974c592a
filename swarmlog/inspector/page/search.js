// The list of sessions, and its filters.

import { alarm, badge, h, marked, put } from "./dom.js";
import { batches, get, href, pause, settle } from "./places.js";
import { spanEnd } from "./span.js";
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
const GROUPS = [
  ["", "None"],
  ["version", "By version"],
];
const FIRST = 50;
const MOST = 5000;
const WARNINGS = 3;
const POLL_MS = 700;

/** How far each search was scrolled when it was left, by its URL. */
const scrolled = new Map();

function filters(place) {
  const from = spanEnd("From", "Start time", "00:00", place.from);
  const to = spanEnd("To", "End time", "23:59", place.to);
  const field = (label, control) => h("label", {}, h("span", {}, label), control);
  const options = (pairs) => pairs.map(([value, text]) => h("option", { value }, text));
  const statuses = [["", "Any status"], ...STATUSES.map((each) => [each, each])];
  const hint = "An id, a client, or words from a message";
  const form = h(
    "form.filters",
    { role: "search", onsubmit: (event) => event.preventDefault() },
    field("Search", h("input", { name: "q", type: "search", placeholder: hint })),
    field("Tenant", h("input", { name: "tenant", type: "search", placeholder: "Any tenant" })),
    field("Client", h("input", { name: "client", type: "search", placeholder: "Any client" })),
    field("Version", h("input", { name: "release", type: "search", placeholder: "Any version" })),
    field("Group", h("select", { name: "group" }, options(GROUPS))),
    field("Status", h("select", { name: "status" }, options(statuses))),
    field("Feedback", h("select", { name: "below" }, options(RATINGS))),
    field("Active", h("select", { name: "age" }, options([...AGES]))),
    h("div.range", {}, from.element, to.element),
  );
  for (const control of form.querySelectorAll("[name]")) control.value = place[control.name] ?? "";
  if ((place.from || place.to) && !place.age) form.elements.age.value = "range";
  form.addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || event.isComposing) return;
    event.preventDefault(); // The browser would empty the box.
    event.target.blur();
  });
  function read() {
    const asked = Object.fromEntries(new FormData(form));
    const isRange = asked.age === "range";
    form.querySelector(".range").hidden = !isRange;
    return isRange ? { ...asked, from: from.text(), to: to.text() } : asked;
  }
  return [form, read];
}

function times({ age, from, to }) {
  if (age !== "range") return { since: age && Date.now() / 1000 - Number(age) };
  // The last minute is included whole.
  return { since: Date.parse(from) / 1000, until: Date.parse(to) / 1000 + 59.999999 };
}

function row(line, q) {
  const { session, at, match, damaged } = line;
  const place = { session: session.id, tenant: session.tenant, at, find: at && q };
  return h(
    "tr",
    {},
    h(
      "td",
      {},
      h("a.name", { href: href(place) }, session.id),
      h("p.glimpse", { dir: "auto", "data-found": Boolean(match) }, damaged, marked(line)),
    ),
    h("td", {}, session.client, session.tenant && h("p.glimpse", {}, `tenant ${session.tenant}`)),
    h("td", {}, session.swarm),
    h("td", {}, badge(damaged ? "damaged" : session.status)),
    h("td.number", {}, number(session.seq)),
    h("td.number", { title: `Created ${date(session.created)}` }, recently(session.updated)),
  );
}

/** Each version's sessions follow a heading, and keep their order. */
function byVersion(lines) {
  return [...Map.groupBy(lines, (line) => line.version)].flatMap(([version, own]) => [
    { heading: `${version ? `Version ${version}` : "No version"}: ${count(own.length, "session")}` },
    ...own,
  ]);
}

const heading = (text) => h("tr.group", {}, h("th", { colspan: 6, scope: "rowgroup" }, text));

function table(body) {
  const heads = ["Session", "Client", "Swarm", "Status"].map((name) => h("th", {}, name));
  const numbers = ["Events", "Changed"].map((name) => h("th.number", {}, name));
  return h("table.sessions", {}, h("thead", {}, h("tr", {}, heads, numbers)), body);
}

/** `visited` is told the URL of each search, so that a session can lead back to it. */
export function showSearch(place, left, visited) {
  const [form, read] = filters(place);
  const [body, warnings, status] = [h("tbody"), h("div"), h("p.muted", { role: "status" })];
  const more = h(
    "button",
    { hidden: true, onclick: () => search(Math.min(limit * 4, MOST)) },
    "Show more",
  );
  const element = h(
    "main.search",
    { onscroll: () => element.isConnected && scrolled.set(address, element.scrollTop) },
    h("h1", {}, "Sessions"),
    form,
    warnings,
    h("div.tally", {}, status),
    table(body),
    h("div.tally", {}, more),
  );
  let [running, limit, typing, address] = [new AbortController(), FIRST, undefined, "#"];
  let [drawn, version, searching] = [new Map(), undefined, undefined];

  /** A row that has not changed stays in the document, with its focus and its selected text. */
  function draw(lines, asked) {
    const [before, found] = [drawn, lines.filter((line) => line.session)];
    const shown = asked.group ? byVersion(found) : found;
    const keys = shown.map((line) => JSON.stringify([line, asked.q]));
    const made = (line) => (line.heading ? heading(line.heading) : row(line, asked.q));
    drawn = new Map(keys.map((key, n) => [key, before.get(key) ?? made(shown[n])]));
    for (const [key, each] of before) if (!drawn.has(key)) each.remove();
    let next = body.firstChild;
    for (const each of drawn.values())
      if (each === next) next = next.nextSibling;
      else body.insertBefore(each, next);

    const damage = lines.filter((line) => line.damage).slice(0, WARNINGS);
    const errors = lines.filter((line) => line.error).map((line) => line.error);
    const texts = [...damage.map((line) => `${line.damage} It was searched up to there.`), ...errors];
    if (texts.join("") !== warnings.textContent) put(warnings, texts.map(alarm));

    const last = lines.at(-1);
    const none = Object.values({ ...asked, group: "" }).some(Boolean)
      ? "No session matches."
      : "This store has no sessions yet.";
    const all = `${last.more ? "The first " : ""}${count(found.length, "session")}`;
    if (last.of)
      put(status, `Searching messages: ${number(last.searched)} of ${count(last.of, "session")}…`);
    else if ("more" in last) put(status, found.length ? all : none);
    else if (last.error) put(status);
    more.hidden = !last.more || limit === MOST;
  }

  /** A list that is only brought up to date is drawn once, when all of it has arrived. */
  async function fetchRows(asked, isUpdate) {
    running.abort();
    running = new AbortController();
    const signal = AbortSignal.any([left, running.signal]);
    const { q, tenant, client, status, below, release } = asked;
    const chosen = { q, tenant, client, status, feedback_below: below, app_version: release };
    const query = { ...chosen, with_versions: Boolean(asked.group), limit, ...times(asked) };
    const lines = [];
    try {
      version = await get("version", {}, signal);
      for await (const batch of batches("sessions", query, signal)) {
        lines.push(...batch);
        if (!isUpdate && batch.length) draw(lines, asked);
      }
    } catch (error) {
      version = undefined;
      lines.push({ error: error.message });
    }
    if (!signal.aborted) draw(lines, asked);
  }

  function search(wanted) {
    const [asked, isLonger] = [read(), wanted > limit && drawn.size > 0];
    limit = wanted;
    const here = { ...asked, rows: limit > FIRST && limit };
    settle(here);
    visited((address = href(here)));
    put(status, "Searching…");
    return (searching = fetchRows(asked, isLonger));
  }

  async function watch() {
    let [cost, updated] = [0, Date.now()];
    while (!left.aborted) {
      await pause(POLL_MS + 2 * cost); // A slow search must not keep the store busy.
      const awaited = searching;
      await awaited;
      if (document.hidden || typing) continue;
      const latest = await get("version", {}, left).catch(() => null);
      // Sessions leave "Last hour" though nothing is stored.
      const isStale = latest !== version || Date.now() - updated > 60_000;
      if (!isStale || typing || searching !== awaited || left.aborted) continue;
      updated = Date.now();
      await (searching = fetchRows(read(), true));
      cost = Date.now() - updated;
    }
  }

  form.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(() => {
      typing = undefined;
      if (!left.aborted) search(FIRST);
    }, 200);
  });
  search(Math.min(Math.max(Number.parseInt(place.rows, 10) || 0, FIRST), MOST));
  const top = scrolled.get(address);
  if (top) searching.then(() => (element.scrollTop = top));
  else queueMicrotask(() => form.elements.q.focus());
  watch();
  return element;
}
