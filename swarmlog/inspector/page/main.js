// Shows the view that the URL names. A view's signal is aborted when it is left.

import { alarm, h, put } from "./dom.js";
import { here } from "./places.js";
import { showRun, showRuns } from "./runs.js";
import { showSearch } from "./search.js";
import { openSession } from "./session.js";

let leaving = new AbortController();
let search = "#";
let open = null;
let tenant;

function frame(isSession, ...content) {
  const brand = h("a.brand", { href: "#" }, h("img", { src: "icon.svg", alt: "" }), "swarmlog");
  const back = isSession && h("a", { href: search }, "Sessions");
  const runs = h("a", { href: "#runs=all" }, "Evaluations");
  const links = [brand, back, !content.length && runs];
  return h("header.top", {}, h("nav", { "aria-label": "Inspector" }, links), content);
}

async function showEvaluation(place, signal) {
  document.title = "Evaluations · swarmlog";
  put(document.body, frame(true), h("main.search", {}, h("p.empty", {}, "Reading…")));
  const shown = place.run ? showRun(place, signal) : showRuns(signal);
  const view = await shown.catch((error) => h("main.search", {}, alarm(error.message)));
  if (!signal.aborted) put(document.body, frame(true), view);
}

async function route() {
  const place = here();
  if (open && open.id === place.session && tenant === place.tenant) return open.go(place);
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  [open, tenant] = [null, place.tenant];
  if (place.run || place.runs) return showEvaluation(place, signal);
  if (!place.session) {
    document.title = "Sessions · swarmlog";
    return put(
      document.body,
      frame(false),
      showSearch(place, signal, (url) => (search = url)),
    );
  }
  document.title = `${place.session} · swarmlog`;
  put(document.body, frame(true), h("main.search", {}, h("p.empty", {}, "Reading the session…")));
  try {
    const view = await openSession(place.session, signal);
    put(document.body, frame(true, view.heading), view.element);
    (open = view).go(here());
  } catch (error) {
    if (!signal.aborted)
      put(document.body, frame(true), h("main.search", {}, alarm(error.message)));
  }
}

addEventListener("hashchange", route);
route();
