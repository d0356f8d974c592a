// The tab Swarm. Each agent is a card with its tools, in rows by its distance from the first.

import { title } from "./details.js";
import { h, svg } from "./dom.js";

const [NARROWEST, ROOM, HEAD, TOOL, GAP, RISE, MARGIN] = [228, 770, 52, 24, 28, 60, 44];
const ruler = new OffscreenCanvas(1, 1).getContext("2d");

function measured(text, font) {
  ruler.font = `${font} ${getComputedStyle(document.body).fontFamily}`;
  return ruler.measureText(text).width;
}

/** The width at which a card shows all of its names. */
const widthOf = ({ title: name, detail, tools }) =>
  Math.max(
    measured(name, "600 14px") + 84,
    measured(detail, "12px") + 28,
    ...tools.map((each) => measured(each.title, "13px") + measured(each.detail, "12px") + 44),
  );

function ranked(agents, links) {
  const depths = new Map();
  for (const root of agents) {
    if (!depths.has(root.id)) depths.set(root.id, 0);
    for (const [id, depth] of depths) {
      // A Map's loop also visits what is added during it.
      for (const { source, target } of links)
        if (source === id && !depths.has(target)) depths.set(target, depth + 1);
    }
  }
  const ranks = [];
  for (const agent of agents) (ranks[depths.get(agent.id)] ??= []).push(agent);
  return ranks;
}

function placed(rows, width) {
  const whole = Math.max(...rows.map((row) => row.length), 1) * (width + GAP) - GAP + 2 * MARGIN;
  let y = 4;
  for (const row of rows) {
    const left = (whole - row.length * (width + GAP) + GAP) / 2;
    row.forEach((card, place) => {
      const height = HEAD + (card.tools.length && card.tools.length * TOOL + 12);
      Object.assign(card, { x: left + place * (width + GAP), y, width, height });
    });
    y += Math.max(...row.map((card) => card.height)) + RISE;
  }
  return { width: whole, height: y };
}

function arrow(from, to, label) {
  const { width } = from;
  const [x1, x2, bottom] = [from.x + width / 2, to.x + width / 2, from.y + from.height];
  let [d, x, y] = [
    `M${x1} ${bottom}C${x1} ${to.y - 14} ${x2} ${to.y - RISE + 10} ${x2} ${to.y - 2}`,
    (x1 + x2) / 2,
    (bottom + to.y) / 2,
  ];
  if (to.y === from.y) {
    // under the row, and lower from right to left
    const [end, shift] = [to.y + to.height, x1 < x2 ? 30 : 60];
    const low = Math.max(bottom, end) + shift;
    const [a, b] = x1 < x2 ? [x1 + 70, x2 - 70] : [x1 - 40, x2 + 40];
    [d, y] = [
      `M${a} ${bottom}C${a} ${low} ${b} ${low} ${b} ${end + 2}`,
      (bottom + end + 6 * low) / 8,
    ];
  } else if (to.y < from.y) {
    // back up, round the nearer side
    const side = x1 >= x2 ? 1 : -1;
    const [a, b] = [x1 + side * (width / 2 - 30), x2 + side * (width / 2 + 2)];
    const out = side * Math.max(side * a, side * b) + side * 24;
    [d, x, y] = [
      `M${a} ${from.y}C${a} ${from.y - 30} ${out} ${to.y + 26} ${b} ${to.y + 26}`,
      a,
      from.y - 26,
    ];
  }
  return svg(
    "g",
    { class: "edge", "data-label": label },
    svg("path", { d, "marker-end": "url(#tip)" }),
    svg("text", { x, y: y + 4 }, label),
  );
}

function card(node, isActive) {
  const { width } = node;
  const tool = ({ title: name, detail }, place) => {
    const y = HEAD + 22 + place * TOOL;
    return [
      svg("text", { x: 14, y, class: "tool" }, name),
      svg("text", { x: width - 14, y, class: "detail end" }, detail),
    ];
  };
  return svg(
    "g",
    {
      class: "node",
      transform: `translate(${node.x} ${node.y})`,
      "data-shape": node.shape,
      "data-active": isActive,
    },
    svg("title", {}, `${node.title}, ${node.detail}`),
    svg("rect", { width, height: node.height, rx: node.shape === "operator" ? 24 : 9 }),
    svg("text", { x: 14, y: 23, class: "name" }, node.title),
    svg("text", { x: 14, y: 40, class: "detail" }, node.detail),
    isActive && svg("text", { x: width - 14, y: 23, class: "active end" }, "active"),
    node.tools.length && svg("path", { d: `M1 ${HEAD}H${width - 1}` }),
    node.tools.map(tool),
  );
}

const split = (cards, abreast) =>
  Array.from({ length: Math.ceil(cards.length / abreast) }, (_, n) =>
    cards.slice(n * abreast, (n + 1) * abreast),
  );

export function swarmTab({ title: name, nodes, edges, agents, active, source }) {
  const cards = new Map(nodes.map((node) => [node.id, { ...node, tools: [] }]));
  for (const edge of edges)
    if (!edge.label) cards.get(edge.source).tools.push(cards.get(edge.target));
  const links = edges.filter((edge) => edge.label);
  const shaped = (...shapes) => [...cards.values()].filter((node) => shapes.includes(node.shape));
  const ranks = [...ranked(shaped("agent", "operator"), links), shaped("policy", "store")];
  const widest = Math.ceil(Math.max(NARROWEST, ...ranks.flat().map(widthOf)));
  const rows = ranks.flatMap((rank) => split(rank, Math.floor(ROOM / (widest + GAP)) || 1));
  const { width, height } = placed(rows, widest);
  const activeId = new Map(agents).get(active);
  const told = links.map(
    (edge) => `${cards.get(edge.source).title} ${edge.label}: ${cards.get(edge.target).title}`,
  );
  const tip = svg(
    "marker",
    {
      id: "tip",
      viewBox: "0 0 8 8",
      refX: 7,
      refY: 4,
      markerWidth: 6,
      markerHeight: 6,
      orient: "auto",
    },
    svg("path", { d: "M0 0 8 4 0 8Z" }),
  );
  return [
    title(
      name,
      source === "app"
        ? "As today's code defines it"
        : "As far as this session shows it. Pass --app for all of it.",
    ),
    rows.length
      ? svg(
          "svg",
          {
            class: "diagram",
            viewBox: `0 0 ${width} ${height}`,
            width,
            role: "group",
            "aria-label": `Diagram. ${told.join(". ")}`,
          },
          svg("defs", {}, tip),
          links.map((edge) => arrow(cards.get(edge.source), cards.get(edge.target), edge.label)),
          rows.flat().map((node) => card(node, node.id === activeId)),
        )
      : h("p.empty", {}, "No agent has acted yet."),
  ];
}
