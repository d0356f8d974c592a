// One session: its timeline, its conversation, and the panel about the chosen event.

import { conversation } from "./conversation.js";
import { alarm, badge, h, put } from "./dom.js";
import { panel } from "./panel.js";
import { get, href, pause, settle } from "./places.js";
import { timeline } from "./timeline.js";
import { count, tokens } from "./words.js";

const POLL_MS = 700;

function headingOf(about, rows) {
  const fork = rows.findLast((row) => row.type === "forked")?.link;
  const link = (label, place, text) => h("span", {}, label, h("a", { href: href(place) }, text));
  return [
    h("h1", { title: about.id }, about.id),
    badge(about.status),
    h(
      "p.facts",
      {},
      about.tenant && link("tenant ", { tenant: about.tenant }, about.tenant),
      link("client ", { client: about.client }, about.client),
      h("span", {}, `swarm ${about.swarm}`),
      h("span", {}, count(about.turns, "turn")),
      h("span", {}, tokens(about.tokens)),
      about.parent && link("child of ", about.parent, about.parent.session),
      fork && link("fork of ", fork, fork.session),
    ),
  ];
}

function toggle(label, onchange) {
  const box = h("input", { type: "checkbox", onchange });
  return [box, h("label.toggle", {}, box, label)];
}

class SessionView {
  rows = [];
  at = 1;
  #children = [];
  #found;
  #finding = 0;
  #about;
  #heading = h("div.heading");
  #warnings = h("div.warnings");
  #shown = "";

  constructor(id, signal) {
    Object.assign(this, { id, signal });
    const select = (at) => this.select(at);
    this.timeline = timeline(select);
    this.conversation = conversation(select);
    this.panel = panel(id, signal, select, () => this.#settle());
    const [follow, followLabel] = toggle("Follow", () =>
      this.select(follow.checked ? Infinity : this.at),
    );
    const [all, allLabel] = toggle("All events", () => this.#settle());
    Object.assign(this, { follow, all });
    this.find = h("input", {
      type: "search",
      placeholder: "Find",
      "aria-label": "Find in this session",
    });
    this.find.addEventListener("keydown", (event) => {
      if (event.isComposing) return;
      if (event.key === "Enter") this.#find(this.at + (event.shiftKey ? -1 : 1), event.shiftKey);
      if (event.key !== "Escape") return;
      event.preventDefault(); // The browser would empty the box.
      this.conversation.element.focus();
    });
    this.find.addEventListener("input", () => {
      this.find.setCustomValidity("");
      this.#finding++;
      this.#found = undefined;
      this.#show();
    });
    this.heading = [this.#heading, followLabel];
    this.element = h(
      "main.session",
      {},
      this.#warnings,
      this.timeline.element,
      h(
        "div.columns",
        {},
        h(
          "section.talk",
          {},
          h("div.bar", {}, h("h2", {}, "Conversation"), this.find, allLabel),
          this.conversation.element,
          h(
            "p.keys",
            {},
            [
              ["← →", "event"],
              ["j k", "row"],
              ["⇧ ← →", "turn"],
              ["[ ]", "request"],
              ["1–5", "tab"],
              ["/", "find"],
            ].map(([keys, what]) => h("span", {}, h("kbd", {}, keys), what)),
          ),
        ),
        this.panel.element,
      ),
    );
    addEventListener("keydown", (event) => this.#onKey(event), { signal });
  }

  /** Fetch the events that are new, and say whether anything has changed. */
  async read() {
    let about;
    do {
      about = await get("outline", { session: this.id, after: this.rows.length }, this.signal);
      const end = `${about.origin} ${about.since}`;
      // The session has been erased and begun anew, or the store has been replaced.
      if ((this.end ?? end) !== end) return location.reload();
      this.end = `${about.origin} ${about.through}`;
      this.rows = this.rows.concat(about.rows);
    } while (this.rows.length < about.events);
    const latest = JSON.stringify([about.events, about.damage, about.children]);
    const isNew = latest !== this.#about;
    if (isNew) {
      [this.#about, this.#children] = [latest, about.children];
      put(this.#heading, headingOf(about, this.rows));
    }
    this.#warn(about.damage && `${about.damage} The events before it are shown.`);
    return isNew;
  }

  async watch() {
    while (!this.signal.aborted) {
      await pause(POLL_MS);
      if (document.hidden) continue;
      try {
        if (await this.read()) this.select(this.follow.checked ? Infinity : this.at);
      } catch (error) {
        if (error.status === 404) return location.reload(); // What was erased is shown no longer.
        this.#warn(error.message);
      }
    }
  }

  go(place) {
    const call = place.call && this.rows.find((row) => row.call === place.call)?.seq;
    const at = call || Number.parseInt(place.at, 10) || Infinity;
    this.all.checked = Boolean(place.all);
    this.follow.checked = at === Infinity;
    this.conversation.element.classList.toggle("all", this.all.checked);
    this.panel.choose(place.tab);
    this.#found = undefined;
    this.select(at);
    if (!place.find) return;
    this.find.value = place.find;
    this.#find(this.at);
  }

  select(at) {
    this.at = Math.min(Math.max(at, 1), this.rows.length);
    if (at !== Infinity) this.follow.checked = false;
    if (this.#found?.at !== this.at) this.#found = undefined;
    this.#show();
  }

  #show() {
    this.conversation.show(this.rows, this.at, this.#children, this.#found);
    this.timeline.show(this.rows, this.at);
    this.panel.show(this.rows[this.at - 1], this.#about);
    this.#settle();
  }

  #settle() {
    const [at, all] = [!this.follow.checked && this.at, this.all.checked && 1];
    this.conversation.element.classList.toggle("all", this.all.checked);
    const find = this.#found && this.find.value;
    settle({ session: this.id, at, tab: this.panel.tab(), all, find });
  }

  #warn(text) {
    if (text !== this.#shown) put(this.#warnings, text && alarm(text));
    this.#shown = text;
  }

  #next(fits, backwards) {
    const row = backwards
      ? this.rows.findLast((each) => each.seq < this.at && fits(each))
      : this.rows.find((each) => each.seq > this.at && fits(each));
    return row?.seq;
  }

  async #find(start, backwards) {
    const [q, mine] = [this.find.value, ++this.#finding];
    if (!q.trim()) return;
    let problem = "No event matches.";
    try {
      const found = await get("find", { session: this.id, q, start, backwards }, this.signal);
      if (mine !== this.#finding) return;
      if (found.at) {
        this.#found = found;
        return this.select(found.at);
      }
    } catch (error) {
      problem = error.message;
    }
    this.find.setCustomValidity(problem);
    this.find.reportValidity();
  }

  #onKey(event) {
    const { key, target } = event;
    if (event.metaKey || event.ctrlKey !== event.altKey || target.matches("[type=search]")) return;
    const isTurn = (row) => row.kind === "turn";
    const isShown = (row) => this.all.checked || !row.quiet;
    const isRequest = (row) => row.type === "model-requested" || row.type === "model-consulted";
    const moves = {
      ArrowLeft: () => (event.shiftKey ? this.#next(isTurn, true) : this.at - 1),
      ArrowRight: () => (event.shiftKey ? this.#next(isTurn) : this.at + 1),
      k: () => this.#next(isShown, true),
      j: () => this.#next(isShown),
      "[": () => this.#next(isRequest, true),
      "]": () => this.#next(isRequest),
      Home: () => 1,
      End: () => this.rows.length,
    };
    if (event.defaultPrevented) return;
    if (Object.hasOwn(moves, key)) this.select(moves[key]() ?? this.at);
    else if (/^[1-5]$/.test(key)) this.panel.chooseNth(Number(key) - 1);
    else if (key === "/") this.find.select();
    else return;
    event.preventDefault();
  }
}

export async function openSession(id, signal) {
  const view = new SessionView(id, signal);
  await view.read();
  view.watch();
  return view;
}
