// The slider, over a map of the session on which trouble stands out.

import { h, icon, put, svg } from "./dom.js";
import { date, number } from "./words.js";

const SLOTS = 240;
// Where several events share a slot, the tallest is drawn.
const HEIGHTS = {
  crash: 24,
  trouble: 23,
  again: 22,
  wait: 20,
  handoff: 19,
  user: 15,
  assistant: 14,
  system: 13,
  timer: 12,
  rating: 11,
  call: 10,
  custom: 8,
};
const ORDINARY = ["user", "assistant", "system", "call", "custom"]; // In a long session, they would hide the rest.

function tone(row) {
  if (row.kind === "result" && row.status !== "ok") return "trouble";
  return !row.quiet && Object.hasOwn(HEIGHTS, row.kind) ? row.kind : "note";
}

function marks(rows) {
  const slots = new Map();
  for (const row of rows) {
    const share = (row.seq - 1) / Math.max(rows.length - 1, 1);
    const x = rows.length > SLOTS ? Math.round(share * SLOTS) / SLOTS : share;
    const kind = rows.length > 2 * SLOTS && ORDINARY.includes(tone(row)) ? "note" : tone(row);
    const height = HEIGHTS[kind] ?? 4;
    if (height > (slots.get(x)?.height ?? 0)) slots.set(x, { height, kind });
  }
  return [...slots].map(([share, { height, kind }]) => {
    const x = `${share * 100}%`;
    return svg("line", { x1: x, x2: x, y1: 26, y2: 27 - height, "data-kind": kind });
  });
}

export function timeline(select) {
  const map = svg("svg", { class: "map", "aria-hidden": "true" });
  const slider = h("input", { type: "range", min: 1, "aria-label": "Event" });
  slider.addEventListener("input", () => select(slider.valueAsNumber));
  const step = (by, label, name) =>
    h(
      "button.step",
      { "aria-label": label, title: label, onclick: () => select(slider.valueAsNumber + by) },
      icon(name),
    );
  const [position, time] = [h("strong"), h("span.muted")];
  const element = h(
    "section.timeline",
    { "aria-label": "Timeline" },
    h("div.steps", {}, step(-1, "Previous event", "back"), step(1, "Next event", "on")),
    h("div.track", {}, map, slider),
    h("div.position", {}, position, time),
  );

  function show(rows, at) {
    if (Number(slider.max) !== rows.length) put(map, marks(rows));
    slider.max = rows.length;
    slider.value = at;
    put(position, `Event ${number(at)} of ${number(rows.length)}`);
    put(time, date(rows[at - 1].time));
    slider.setAttribute("aria-valuetext", `${position.textContent}: ${rows[at - 1].title}`);
  }
  return { element, show };
}
