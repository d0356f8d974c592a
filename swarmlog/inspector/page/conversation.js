// The conversation. Only the events near the chosen one are in the document.

import { badge, h, icon, marked, put } from "./dom.js";
import { href } from "./places.js";
import { clock, count, crashed, date, duration, number, tokens } from "./words.js";

const REACH = 200;
const SPEECH = ["user", "assistant", "system"];

/** Add what a row says to the totals of its turn, and to the earlier rows that it is about. */
function tally(turns, rows, row) {
  if (row.takes) rows[row.takes - 1].quiet = true; // Its text now stands in the turn.
  if (row.drops)
    for (const each of rows.slice(row.drops[0] - 1, row.drops[1] - 1))
      each.dropped = each.kind === "turn" || SPEECH.includes(each.kind); // The rest still stands.
  if (row.kind === "turn") turns.set(row.turn, { start: row.time, own: 0, copied: 0 });
  const turn = turns.get(row.turn);
  if (!turn) return;
  turn[row.copied ? "copied" : "own"] += row.tokens ?? 0;
  if (row.type === "turn-ended")
    Object.assign(turn, { status: row.status, end: row.by_fork ? undefined : row.time });
  if (row.type === "turn-waiting") turn.status = "waiting";
  if (row.type === "turn-resumed") Object.assign(turn, { status: "running", end: undefined });
}

function turnHead(row, { start, end, own, copied, status = "running" }, children) {
  for (const child of children) if (child.turn === row.turn) own += child.tokens;
  const spent = own ? tokens({ own, copied }) : copied && count(copied, "copied token");
  const facts = [clock(start), end !== undefined && !row.imported && duration(end - start), spent];
  return [
    h("strong", {}, row.title),
    h("span.muted", {}, facts.filter(Boolean).join(" · ")),
    status !== "done" && badge(status),
    row.dropped && badge("dropped"),
    row.imported && badge("imported"),
  ];
}

/** A match is marked in the row's text or, if that does not hold it, in an excerpt below. */
function content(row, turns, children, found) {
  const text = found?.whole ? marked(found) : row.text;
  const child = children.find((each) => each.at === row.seq);
  const place = row.link ?? (child && { session: child.session });
  const below = [
    row.files && h("p", {}, row.files.map((name) => h("span.file", {}, name))),
    row.metadata && h("p.metadata", {}, "metadata ", h("code", {}, row.metadata)),
    found && !found.whole && h("p.excerpt", { dir: "auto" }, marked(found)),
  ];
  if (row.kind === "turn") return [turnHead(row, turns.get(row.turn), children), below];
  if (SPEECH.includes(row.kind))
    return [h("strong.who", {}, row.title), h("p.speech", { dir: "auto" }, text), below];
  const title = row.due ? `${row.title} for ${date(row.due)}` : row.title;
  const label =
    row.kind === "result" ? badge(row.status, `${title}: ${row.status}`) : h("strong", {}, title);
  const line = h(
    "p.line",
    {},
    label,
    row.marks?.map((each) => badge(each)),
    h("span", {}, row.between ? crashed(row.between) : text),
    row.link && h("a", { href: href(place) }, place.session),
  );
  const link = child && h("p", {}, "Child session ", h("a", { href: href(place) }, place.session));
  return [icon(row.kind), h("div", {}, line, link, below)];
}

export function conversation(select) {
  const list = h("ol.rows");
  const element = h(
    "div.scroll",
    { tabindex: 0, role: "region", "aria-label": "Conversation" },
    list,
  );
  const turns = new Map();
  let [first, last, tallied, chosen] = [0, 0, 0, 0];
  let [children, found] = [[], undefined];

  list.addEventListener("click", ({ target }) => {
    const seq = target.closest("a, button") ? null : target.closest("[data-seq]")?.dataset.seq;
    if (seq) select(Number(seq));
  });

  function item(row) {
    const match = found?.at === row.seq ? found : undefined;
    const attributes = {
      "data-seq": row.seq,
      "data-kind": row.kind,
      "data-quiet": row.quiet,
      "data-dropped": row.dropped,
      "data-depth": row.depth && `${Math.min(row.depth, 3)}`,
      "data-found": Boolean(match),
    };
    const seq = h(
      "button.seq",
      { tabindex: -1, "aria-label": `Event ${row.seq}`, onclick: () => select(row.seq) },
      `${row.seq}`,
    );
    return h("li.row", attributes, seq, h("div.body", {}, content(row, turns, children, match)));
  }

  function beyond(events, word, seq) {
    const label = `${number(events)} ${word} event${events === 1 ? "" : "s"}`;
    return (
      events > 0 && h("li.beyond", {}, h("button.small", { onclick: () => select(seq) }, label))
    );
  }

  function show(rows, at, open, match) {
    const [isFound, isStale] = [match && match !== found, match !== found || open !== children];
    [children, found] = [open, match];
    const isNew = at < first || at > last;
    if (isNew) [first, last] = [Math.max(at - REACH, 1), at + REACH];
    if (isNew || isStale || tallied < rows.length) {
      for (const row of rows.slice(tallied)) tally(turns, rows, row);
      tallied = rows.length;
      put(
        list,
        beyond(first - 1, "earlier", first - 1),
        rows.slice(first - 1, last).map(item),
        beyond(rows.length - last, "later", last + 1),
      );
    }
    list.querySelector("[aria-current]")?.removeAttribute("aria-current");
    const current = list.querySelector(`[data-seq="${at}"]`);
    current.setAttribute("aria-current", "true");
    const mark = isFound && current.querySelector("mark");
    if (mark) mark.scrollIntoView({ block: "center" });
    else if (at !== chosen) current.scrollIntoView({ block: isNew ? "center" : "nearest" });
    chosen = at;
  }
  return { element, show };
}
