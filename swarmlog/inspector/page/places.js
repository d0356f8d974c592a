// A place is what the URL's fragment holds: a search, or a session with an event and a tab.

/** An id in quotes is JSON, since a URL cannot carry every text that an id can be. */
const quoted = (id) => (id.isWellFormed() && !id.startsWith('"') ? id : JSON.stringify(id));

function unquoted(text) {
  try {
    return text.startsWith('"') ? JSON.parse(text) : text;
  } catch {
    return text;
  }
}

const RESTARTED = "The inspector has restarted. Open the address that it printed.";

const isId = (name) => ["session", "client", "tenant"].includes(name);

/** A session or a client is in the tenant that is being shown, unless the place names its own. */
function encoded(place) {
  const isRelative = (place.session || place.client) && !("tenant" in place);
  const whole = isRelative ? { ...place, tenant: here().tenant } : place;
  const given = Object.entries(whole).filter(([, value]) => value);
  return new URLSearchParams(
    given.map(([name, value]) => [name, isId(name) ? quoted(value) : value]),
  );
}

export function here() {
  const given = [...new URLSearchParams(location.hash.slice(1))];
  return Object.fromEntries(
    given.map(([name, text]) => [name, isId(name) ? unquoted(text) : text]),
  );
}

export const href = (place) => `#${encoded(place)}`;

const PAUSE_MS = 60;
let [pending, changed] = [undefined, -Infinity];

/** Change the URL and add no step to the history. Browsers refuse to do so many times a second. */
export function settle(place) {
  const from = location.href;
  const change = () => {
    if (location.href === from) history.replaceState(history.state, "", href(place));
    changed = performance.now();
  };
  clearTimeout(pending);
  const wait = changed + PAUSE_MS - performance.now();
  if (wait > 0) pending = setTimeout(change, wait);
  else change();
}

export const url = (route, parameters) => `api/${route}?${encoded(parameters)}`;

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function respond(route, parameters, signal) {
  const response = await fetch(url(route, parameters), { signal }).catch((error) => {
    throw signal.aborted
      ? error
      : new Error("The inspector has stopped. Run agents inspect again.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({
    error: response.status === 403 ? RESTARTED : response.statusText,
  }));
  throw Object.assign(new Error(error), { status: response.status });
}

export const get = async (...request) => (await respond(...request)).json();

/** The objects of a response that has one on each line, in the batches in which they arrive. */
export async function* batches(...request) {
  const reader = (await respond(...request)).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    yield lines.map((line) => JSON.parse(line));
  }
}
