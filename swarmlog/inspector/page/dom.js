// Elements are built from nodes and text. Nothing is ever parsed as markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value === undefined || value === null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return put(element, children);
}

/** Replace an element's children. Those that are false or missing are left out. */
export function put(element, ...children) {
  const all = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) if (child) all.append(child);
  element.replaceChildren(all);
  return element;
}

/** `tag` may name classes, as in "p.muted". */
export function h(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = filled(document.createElement(name), attributes, children);
  element.classList.add(...classes);
  return element;
}

export function svg(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const ICONS = {
  call: "M6 4 2 8l4 4m4-8 4 4-4 4",
  result: "M4 3v4a3 3 0 0 0 3 3h6m-3-3 3 3-3 3",
  handoff: "M2 8h12m-4-4 4 4-4 4",
  wait: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2Zm0 3v3l2 2",
  approved: "m3 8.5 3.5 3.5L13 4.5",
  crash: "M9 1.5 3 9h4.5L7 14.5 13 7H8.5Z",
  trouble: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2ZM4 4l8 8",
  model: "M8 2.5 13.5 8 8 13.5 2.5 8Z",
  again: "M13 8a5 5 0 1 1-1.5-3.5L13 6m0-3.5V6H9.5",
  timer: "M8 4a5 5 0 1 0 0 10A5 5 0 0 0 8 4Zm0 2.5V9M6 1.5h4",
  rating: "m8 2 1.8 3.9 4.2.5-3.1 2.9.8 4.2L8 11.4l-3.7 2.1.8-4.2L2 6.4l4.2-.5Z",
  custom: "M4 14V2.5h8L10 5.5l2 3H4",
  note: "M8 7a1 1 0 1 0 0 2 1 1 0 0 0 0-2Z",
  back: "m10 3-5 5 5 5",
  on: "m6 3 5 5-5 5",
};

export function icon(name) {
  const attributes = { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" };
  return svg("svg", attributes, svg("path", { d: ICONS[name] ?? ICONS.note }));
}

export const badge = (status, text = status) => h("span.badge", { "data-status": status }, text);

export const marked = ({ before, match, text }) => [before, match && h("mark", {}, match), text];

export const alarm = (text) => h("p.alarm", { role: "alert" }, text);

export function copier(text, label) {
  const button = h("button.small", { type: "button", "aria-label": label }, "Copy");
  button.addEventListener("click", async () => {
    const copied = navigator.clipboard.writeText(text);
    button.textContent = await copied.then(
      () => "Copied",
      () => "Not allowed",
    );
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
  return button;
}
