// The tabs Event, State and Timing.

import { badge, h } from "./dom.js";
import { href } from "./places.js";
import { count, duration, number } from "./words.js";

export const title = (text, about, ...more) =>
  h("header.title", {}, h("div", {}, h("h2", {}, text), h("p.muted", {}, about)), more);

export const part = (name, ...content) => h("section.part", {}, h("h3", {}, name), content);

export const pairs = (entries) =>
  h(
    "dl",
    {},
    entries.filter(Boolean).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );

export function eventTab({ fields, child, seen }, row) {
  return [
    title(row.type, `Event ${number(row.seq)}${row.turn ? `, in turn ${number(row.turn)}` : ""}`),
    seen &&
      h("p.muted", {}, `The model saw only the start of this result: ${count(seen, "character")}.`),
    pairs([
      child && ["child session", h("a", { href: href({ session: child }) }, child)],
      ...fields.map(([name, text]) => [name, h("pre.bare", {}, text)]),
    ]),
  ];
}

export function stateTab(state, row, select) {
  const stack = state.stack.map((name) => h("li", {}, name));
  const call = ({ text, progress, at }) =>
    h(
      "div.card",
      {},
      h("button.link", { onclick: () => select(at) }, h("code", {}, text)),
      h("p.muted", {}, progress),
    );
  const storage = ({ name, size, shown, text }) =>
    h(
      "details",
      {},
      h(
        "summary",
        {},
        h("code", {}, name),
        h("span.muted", {}, count(size, "item"), shown < size && `, the last ${shown} shown`),
      ),
      h("pre", {}, text),
    );
  return [
    title("State", `After event ${number(row.seq)}`),
    pairs([
      ["Status", badge(state.status)],
      state.error && ["Error", state.error],
      ["Turn", number(state.turn)],
      ["Agent", state.agent || "none yet"],
      ["Stack", stack.length ? h("ol.stack", {}, stack) : "empty"],
      ["Tokens so far", number(state.tokens)],
      state.doubtful.length && ["Outcome unknown", state.doubtful.join(", ")],
    ]),
    state.calls.length && part("Calls without a result", state.calls.map(call)),
    state.queued.length &&
      part(
        "Queued messages",
        state.queued.map((text) => h("p.card", {}, text)),
      ),
    state.summary && part("Summary of earlier turns", h("p.card", {}, state.summary)),
    state.states.length &&
      part(
        "Session state",
        pairs(state.states.map(([name, text]) => [name, h("pre.bare", {}, text)])),
      ),
    state.storages.length && part("Session storage", state.storages.map(storage)),
  ];
}

const KINDS = { check: "check", model: "model", call: "tool", wait: "wait", crash: "crash" };

function usage(name, models) {
  const counted = (field) => models.some((each) => each[field]);
  const columns = [
    ["In", "input_tokens"],
    ["Cached", "cached_tokens"],
    counted("cache_write_tokens") && ["Cache write", "cache_write_tokens"],
    ["Out", "output_tokens"],
    counted("reasoning_tokens") && ["Reasoning", "reasoning_tokens"],
  ].filter(Boolean);
  const heads = columns.map(([title]) => h("th.number", {}, title));
  const rows = models.map((each) =>
    h(
      "tr",
      {},
      h("td", {}, each.model),
      columns.map(([, field]) => h("td.number", {}, number(each[field]))),
    ),
  );
  return (
    rows.length &&
    part(
      name,
      h(
        "table.usage",
        {},
        h("thead", {}, h("tr", {}, h("th", {}, "Model"), heads)),
        h("tbody", {}, rows),
      ),
    )
  );
}

export function timingTab(timing, row, select) {
  const span = ({ kind, label, left, right, seconds, status, tokens, at, to }) => {
    const style = { left: `${left * 100}%`, width: `${(right - left) * 100}%` };
    const attributes = {
      "data-kind": kind,
      "data-now": at <= row.seq && row.seq <= to,
      title: tokens && count(tokens, "token"),
    };
    return h(
      "button.span",
      { ...attributes, onclick: () => select(kind === "crash" ? to : at) },
      h("span.muted", {}, KINDS[kind]),
      h("span.label", {}, label, status && badge(status)),
      h("span.lane", {}, h("i", { style })),
      h("span.number", {}, status === "open" ? "…" : duration(seconds)),
    );
  };
  const idle =
    timing.seconds - timing.busy > 0.001 && `, of which ${duration(timing.busy)} at work`;
  return [
    title(`Turn ${number(timing.turn)}`, [duration(timing.seconds), idle]),
    timing.spans.length
      ? h("div.waterfall", {}, timing.spans.map(span))
      : h("p.empty", {}, "No model or tool has run in this turn."),
    timing.shortened &&
      h(
        "p.muted.aside",
        {},
        "Pauses, while the turn waited or had no process, are drawn shortened.",
      ),
    usage("Tokens in this turn", timing.usage.turn),
    usage("Tokens in the session", timing.usage.session),
  ];
}
