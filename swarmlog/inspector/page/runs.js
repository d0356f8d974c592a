// The list of evaluations, and one run: its summary, and its turns with the worst first.

import { alarm, badge, h } from "./dom.js";
import { get, href } from "./places.js";

const VERDICTS = ["failed", "diverged", "reworded", "same"];

const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const when = (time) => new Date(time * 1000).toLocaleString();
const rounded = (number, signDisplay) =>
  number.toLocaleString("en", { maximumSignificantDigits: 3, signDisplay });
const signed = (number) => rounded(number, "exceptZero");
const progress = (run) => (run.is_complete ? badge("done", "finished") : badge("waiting", "unfinished"));

function table(names, rows, numbers = true) {
  const cell = (tag) => (content, at) => h(numbers && at ? `${tag}.number` : tag, {}, content);
  const body = rows.map((row) => h("tr", {}, row.map(cell("td"))));
  return h("table", {}, h("thead", {}, h("tr", {}, names.map(cell("th")))), h("tbody", {}, body));
}

export async function showRuns(signal) {
  const runs = await get("runs", {}, signal);
  const link = (run) => h("a", { href: href({ run: run.id }) }, run.id);
  const rows = runs.map((run) => [link(run), run.swarm, when(run.started), progress(run)]);
  const list = rows.length
    ? table(["Run", "Swarm", "Started", "Status"], rows, false)
    : h("p.empty", {}, "There is no run yet. Make one with agents eval.");
  return h("main.search.run", {}, h("h1", {}, "Evaluations"), list);
}

function means(summary) {
  const named = [
    ["Share diverged", summary.diverged],
    ...Object.entries(summary.scores),
    ["Dollars", summary.cost],
    ["Tokens", summary.tokens],
  ];
  const rows = named
    .filter(([, mean]) => mean)
    .map(([name, { before, after, change, interval }]) => [
      ...[name, rounded(before), rounded(after), signed(change)],
      interval ? interval.map(signed).join(" to ") : "–",
    ]);
  const first = summary.baseline_verdicts ? "Baseline" : "Before";
  return rows.length > 0 && table(["Mean for a turn", first, "After", "Change", "95% interval"], rows);
}

function tools(summary) {
  const rows = Object.entries(summary.tools)
    .sort(([, a], [, b]) => b.added + b.dropped - a.added - a.dropped)
    .map(([name, calls]) => [
      h("code", {}, name),
      ...[calls.before, calls.after, calls.added, calls.dropped].map(count),
    ]);
  return rows.length > 0 && table(["Calls", "Before", "After", "Added", "Dropped"], rows);
}

function tiles(run, chosen) {
  const { verdicts, baseline_verdicts: old, turns } = run.summary;
  const tile = (verdict, number) =>
    h(
      "a.tile",
      { href: href({ run: run.id, verdict }), "data-verdict": verdict, "aria-current": verdict === chosen && "true" },
      h("strong", {}, count(number)),
      verdict || "all turns",
      old && verdict && h("span.muted", {}, ` (baseline: ${count(old[verdict])})`),
    );
  const all = [tile("", turns), VERDICTS.map((each) => tile(each, verdicts[each]))];
  return h("nav.tiles", { "aria-label": "Verdicts" }, all);
}

function side(title, outcome, changed = []) {
  const call = ({ tool, arguments: given, outcome: ended }) =>
    h(
      changed.includes(tool) ? "li.changed" : "li",
      {},
      h("code", {}, h("b", {}, tool), ` ${given} `),
      badge(ended ?? "none", ended ?? "no result"),
    );
  const { input_tokens, output_tokens } = outcome.usage;
  const tokens = input_tokens + output_tokens;
  const facts = [outcome.agent, tokens && counted(tokens, "token"), outcome.cost && `$${rounded(outcome.cost)}`];
  return h(
    "section",
    { "aria-label": title },
    h("h3", {}, title, h("span.muted", {}, ` · ${facts.filter(Boolean).join(" · ")}`)),
    h("ol", {}, outcome.calls.map(call)),
    outcome.said.map((text) => h("p.kept", { dir: "auto" }, text)),
    outcome.status === "diverged" && h("p.muted", {}, "The turn was stopped at a call that the log lacks."),
    outcome.status === "done" && !outcome.said.length && h("p.muted", {}, "The agent said nothing."),
    outcome.error && alarm(outcome.error),
  );
}

function card(turn) {
  const score = ([name, [before, after]]) =>
    badge(after < before ? "failed" : after > before ? "ok" : "", `${name}: ${before} → ${after}`);
  const label = turn.preference && turn.verdict !== "same" && `A model's label: ${turn.preference}`;
  return h(
    "article.compared",
    {},
    h(
      "header",
      {},
      h("span.badge", { "data-verdict": turn.verdict }, turn.verdict),
      h("a", { href: href({ session: turn.session, tenant: turn.tenant }) }, turn.session),
      h("span.muted", {}, `turn ${turn.turn}`),
      turn.tenant && h("span", {}, `tenant ${turn.tenant}`),
      turn.parent &&
        h(
          "a",
          { href: href({ session: turn.parent, tenant: turn.tenant }) },
          `child of ${turn.parent}`,
        ),
      Object.entries(turn.scores).map(score),
      label && badge("", label),
    ),
    h("blockquote.kept", { dir: "auto" }, turn.message),
    h(
      "div.sides",
      {},
      side("Before", turn.before, turn.dropped),
      side("After", turn.after, turn.added),
      turn.baseline && side(`Baseline (${turn.baseline_verdict})`, turn.baseline),
    ),
    turn.judge_error && alarm(`The judge failed. ${turn.judge_error}`),
  );
}

export async function showRun({ run: id, verdict = "" }, signal) {
  const run = await get("run", { run: id, verdict }, signal);
  const { summary } = run;
  const cards = h("div", {}, run.turns.map(card));
  const more = h("button", { type: "button", hidden: run.turns.length >= run.matching }, "Show more");
  more.addEventListener("click", async () => {
    more.disabled = true;
    try {
      const page = await get("run", { run: run.id, verdict, after: cards.children.length }, signal);
      cards.append(...page.turns.map(card));
      more.hidden = cards.children.length >= page.matching;
    } catch (error) {
      if (!signal.aborted) more.before(alarm(error.message));
    }
    more.disabled = false;
  });
  const size = `${counted(summary.turns, "turn")} of ${counted(summary.sessions, "session")}`;
  const labels = Object.entries(summary.preferences ?? {}).map(([name, n]) => `${count(n)} ${name}`);
  return h(
    "main.search.run",
    {},
    h("h1", {}, `Evaluation of ${run.swarm} `, progress(run)),
    h("p.muted", {}, `${run.id} · ${when(run.started)} · ${size} · ${count(summary.passed_over)} passed over`),
    tiles(run, verdict),
    h("div.figures", {}, means(summary), tools(summary)),
    summary.judge && h("p", {}, `Preferred, as labelled by the model ${summary.judge}: ${labels.join(", ")}.`),
    h("h2", {}, "Turns, worst first"),
    run.matching ? cards : h("p.empty", {}, "There is no such turn."),
    more,
  );
}
