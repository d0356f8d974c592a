// The tab Request: what the model was sent.

import { pairs, part, title } from "./details.js";
import { badge, copier, h, icon } from "./dom.js";
import { count, number } from "./words.js";

const folded = (summary, ...content) => h("details", {}, h("summary", {}, summary), content);

function change({ what, text, diff, messages }) {
  if (messages) return [what, h("ol.messages.gone", { tabindex: 0 }, messages.map(message))];
  const line = (each) => h({ "+": "ins", "-": "del" }[each[0]] ?? "span", {}, each.slice(1));
  return [what, diff ? h("div.diff", {}, diff.map(line)) : h("span.kept", {}, text)];
}

function message({ role, text, calls, call, outcome, files, native, new: isNew, changed }) {
  return h(
    "li.message",
    { "data-new": isNew },
    h("span.role", {}, role, (isNew || changed) && h("b", {}, isNew ? "new" : "changed")),
    h(
      "div",
      {},
      native && folded("The provider's own parts", h("pre", {}, native)),
      text && h(role === "tool" ? "pre.bare" : "p.kept", { dir: "auto", title: call }, text),
      outcome && outcome !== "ok" && badge(outcome),
      calls.map(([id, signature]) => h("pre.bare.called", { title: id }, signature)),
      files.map((name) => h("span.file", {}, name)),
    ),
  );
}

function changes(request) {
  const list = request.changes.length
    ? pairs(request.changes.map(change))
    : h("p.muted", {}, "Nothing.");
  return h("div.changes", {}, part(`Changed since request ${number(request.compared)}`, list));
}

export function requestTab(request, row, select) {
  const step = (seq, label, name) =>
    h(
      "button.step",
      { "aria-label": label, title: label, disabled: !seq, onclick: () => select(seq) },
      icon(name),
    );
  const steps = h(
    "div.steps",
    {},
    step(request.previous, "Previous request", "back"),
    step(request.next, "Next request", "on"),
  );
  if (!request.number)
    return title("No request yet", "No model had been called by this event.", steps);
  const about = [
    request.agent,
    request.model,
    request.purpose !== "chat" && request.purpose,
    `sent at event ${number(request.at)}`,
  ];
  const tool = ({ name, description, schema }) =>
    folded(
      [h("code", {}, name), h("span.muted", {}, description)],
      h("p.kept", {}, description),
      h("pre", {}, schema),
    );
  return [
    title(
      `Request ${number(request.number)} of ${number(request.of)}`,
      about.filter(Boolean).join(" · "),
      steps,
    ),
    request.compared && changes(request),
    request.system &&
      part("Instructions", h("p.kept.instructions", { dir: "auto", tabindex: 0 }, request.system)),
    part(
      count(request.messages.length, "message"),
      h("ol.messages", {}, request.messages.map(message)),
    ),
    request.tools.length && part(count(request.tools.length, "tool"), request.tools.map(tool)),
    request.options && part("Options", h("pre", {}, request.options)),
    request.output && part("Output schema", h("pre", {}, request.output)),
    part(
      "The whole request",
      folded("JSON", copier(request.json, "Copy the request"), h("pre", {}, request.json)),
    ),
  ];
}
