// The tabs Event, State and Timing.

import { badge, h } from "./dom.js";
import { href, url } from "./places.js";
import { count, crashed, date, duration, number, tokens } from "./words.js";

export const title = (text, about, ...more) =>
  h("header.title", {}, h("div", {}, h("h2", {}, text), h("p.muted", {}, about)), more);

export const part = (name, ...content) => h("section.part", {}, h("h3", {}, name), content);

export const pairs = (entries) =>
  h(
    "dl",
    {},
    entries.filter(Boolean).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );

export function eventTab({ fields, times, images, child, seen }, row, select, session) {
  const image = (name, place) =>
    h("img.picture", { src: url("image", { session, at: row.seq, place }), alt: name });
  return [
    title(row.type, `Event ${number(row.seq)}${row.turn ? `, in turn ${number(row.turn)}` : ""}`),
    seen &&
      h("p.muted", {}, `The model saw only the start of this result: ${count(seen, "character")}.`),
    images.map(image),
    pairs([
      row.between && ["crash", crashed(row.between)],
      row.dropped && ["dropped", "An edit has taken this turn out of the conversation."],
      child && ["child session", h("a", { href: href({ session: child }) }, child)],
      ...fields.map(([name, text]) => [name, h("pre.bare", {}, text)]),
      ...times.map(([name, time]) => [name, [date(time), " ", h("code.muted", {}, `${time}`)]]),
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
  const timer = ({ key, due, text, at }) =>
    h(
      "div.card",
      {},
      h("button.link", { onclick: () => select(at) }, text),
      h("p.muted", {}, h("bdi", {}, key), `, due ${date(due)}`),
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
      ["So far", tokens(state.tokens)],
      state.doubtful.length && ["Outcome unknown", state.doubtful.join(", ")],
    ]),
    state.calls.length && part("Calls without a result", state.calls.map(call)),
    state.queued.length &&
      part(
        "Messages and notices that wait",
        state.queued.map((text) => h("p.card", {}, text)),
      ),
    state.timers.length && part("Timers", state.timers.map(timer)),
    state.summary && part("Summary of earlier turns", h("p.card", {}, state.summary)),
    state.states.length &&
      part(
        "Session state",
        pairs(state.states.map(([name, text]) => [name, h("pre.bare", {}, text)])),
      ),
    state.storages.length && part("Session storage", state.storages.map(storage)),
  ];
}

function usage(name, models) {
  const counted = (field) => models.some((each) => each[field]);
  const columns = [
    ["In", "input_tokens"],
    ["Cached", "cached_tokens"],
    counted("cache_write_tokens") && ["Cache write", "cache_write_tokens"],
    ["Out", "output_tokens"],
    counted("reasoning_tokens") && ["Reasoning", "reasoning_tokens"],
    ["Total", "total"],
  ].filter(Boolean);
  const heads = columns.map(([title]) => h("th.number", {}, title));
  const line = (label, parts) => {
    const sum = (field) => parts.reduce((total, each) => total + each[field], 0);
    const cells = columns.map(([, field]) => h("td.number", {}, number(sum(field))));
    return h("tr", {}, h("td", {}, label), cells);
  };
  const own = models.filter((each) => !each.copied);
  const copied = models.filter((each) => each.copied);
  const rows = (parts, mark) =>
    parts.map((each) => line([each.model ?? "Child sessions", mark && badge(mark)], [each]));
  return (
    models.length &&
    part(
      name,
      h(
        "table.usage",
        {},
        h("thead", {}, h("tr", {}, h("th", {}, "Model"), heads)),
        h("tbody", {}, rows(own), own.length > 1 && line(h("strong", {}, "All"), own)),
        h(
          "tbody.muted",
          {},
          rows(copied, "copied"),
          copied.length > 1 && line(h("strong", {}, "All that is copied"), copied),
        ),
      ),
    )
  );
}

export function timingTab(timing, row, select) {
  const span = ({ kind, label, note, left, right, seconds, between, status, tokens, at, to }) => {
    const style = { left: `${left * 100}%`, width: `${(right - left) * 100}%` };
    const attributes = {
      "data-kind": kind,
      "data-now": at <= row.seq && row.seq <= to,
      title: tokens && count(tokens, "token"),
    };
    return h(
      "button.span",
      { ...attributes, onclick: () => select(kind === "crash" ? to : at) },
      h("span.muted", {}, kind === "call" ? "tool" : kind),
      h(
        "span.label",
        {},
        h("bdi", {}, between ? crashed(between) : label),
        status && badge(status),
        note && badge(note),
      ),
      h("span.lane", {}, h("i", { style })),
      h("span.number", {}, seconds === null ? status === "open" && "…" : duration(seconds)),
    );
  };
  const least = timing.spans.some((each) => each.between) ? "at least " : "";
  const about =
    timing.seconds === null
      ? timing.imported
        ? "This turn was imported, without its times."
        : "The fork cut this turn off."
      : [
          duration(timing.seconds),
          !timing.ended && " up to its last event",
          timing.seconds - timing.busy > 0.001 &&
            (!least || timing.busy >= 0.001) &&
            `, of which ${least}${duration(timing.busy)} at work`,
        ];
  return [
    title(`Turn ${number(timing.turn)}`, about),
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
