// The tabs beside the conversation. Each is a route, and a function that draws its answer.

import { eventTab, stateTab, timingTab } from "./details.js";
import { swarmTab } from "./diagram.js";
import { alarm, copier, h, put } from "./dom.js";
import { get } from "./places.js";
import { requestTab } from "./request.js";

const TABS = [
  { name: "request", label: "Request", draw: requestTab },
  { name: "event", label: "Event", draw: eventTab },
  { name: "state", label: "State", draw: stateTab },
  { name: "timing", label: "Timing", draw: timingTab },
  { name: "swarm", label: "Swarm", draw: swarmTab },
];

const commandLines = (commands) =>
  Object.entries(commands).map(([label, line]) =>
    h(
      "div.command",
      {},
      h("span.muted", {}, label),
      h("code", { title: line }, line),
      copier(line, `Copy: ${label}`),
    ),
  );

export function panel(session, signal, select, onTab) {
  const body = h("div.scroll.details", { id: "details", role: "tabpanel", tabindex: 0 });
  const footer = h("div.commands");
  const buttons = TABS.map((each, place) =>
    h(
      "button",
      {
        role: "tab",
        id: `tab-${each.name}`,
        "aria-controls": "details",
        onclick: () => chooseNth(place),
      },
      each.label,
    ),
  );
  const element = h(
    "section.panel",
    { "aria-label": "At this event" },
    h("div.bar", { role: "tablist", onkeydown: onKey }, buttons),
    body,
    footer,
  );
  let [tab, row, head, drawn, isLoading] = [TABS[0], null, 0, {}, false];
  let [shown, isTabbedTo] = ["", false];

  function onKey(event) {
    const by = { ArrowLeft: TABS.length - 1, ArrowRight: 1 }[event.key];
    if (!by || !isTabbedTo) return; // After a click, the arrows go on stepping.
    event.preventDefault();
    const place = (TABS.indexOf(tab) + by) % TABS.length;
    chooseNth(place);
    buttons[place].focus();
  }
  for (const button of buttons) {
    button.addEventListener("focus", () => (isTabbedTo = button.matches(":focus-visible")));
  }

  function choose(name) {
    tab = TABS.find((each) => each.name === name) ?? TABS[0];
    TABS.forEach((each, place) => {
      buttons[place].setAttribute("aria-selected", each === tab);
      buttons[place].tabIndex = each === tab ? 0 : -1;
    });
    body.setAttribute("aria-labelledby", `tab-${tab.name}`);
  }

  function chooseNth(place) {
    choose(TABS[place].name);
    load();
    onTab();
  }

  async function draw(wanted) {
    const asked = { session, at: wanted.row.seq };
    const [answer, commands] = await Promise.allSettled([
      get(wanted.tab.name, asked, signal),
      get("commands", asked, signal),
    ]);
    put(footer, commandLines(commands.value ?? {}));
    const content = JSON.stringify([wanted.tab.name, asked, answer.value]);
    if (answer.value && content === shown) return; // New events leave a selection of text alone.
    shown = content;
    const summaries = (selector) => [...body.querySelectorAll(`details${selector} > summary`)];
    const opened = new Set(summaries("[open]").map((each) => each.textContent));
    const hadFocus = body.contains(document.activeElement);
    put(
      body,
      answer.value
        ? wanted.tab.draw(answer.value, wanted.row, select, session)
        : alarm(answer.reason.message),
    );
    for (const each of summaries("")) each.parentElement.open ||= opened.has(each.textContent);
    if (hadFocus) body.focus();
    if (wanted.tab !== drawn.tab) body.scrollTop = 0;
  }

  /** One at a time, and then only the latest, so that a drag of the slider builds no queue. */
  async function load() {
    if (isLoading) return;
    body.ariaBusy = isLoading = true;
    try {
      while (drawn.tab !== tab || drawn.row !== row || drawn.head !== head) {
        const wanted = { tab, row, head };
        await draw(wanted);
        drawn = wanted;
      }
    } finally {
      body.ariaBusy = isLoading = false;
    }
  }

  function show(...chosen) {
    [row, head] = chosen;
    load();
  }
  return { element, show, choose, chooseNth, tab: () => (tab === TABS[0] ? "" : tab.name) };
}
