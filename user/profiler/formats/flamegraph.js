// Draws the call tree in #profile. Only frames that are wide enough to see become elements.
"use strict";

const ROW_HEIGHT = 18;
const NARROWEST = 1.5;
// In the order of enum call_kind.
const KINDS = [
  { name: "native", hue: 22, saturation: 90 },
  { name: "generated", hue: 105, saturation: 50 },
  { name: "kernel", hue: 200, saturation: 70 },
  { name: "inlined", hue: 46, saturation: 85 },
  { name: "process", hue: 0, saturation: 0 },
  { name: "cut", hue: 345, saturation: 85 },
];
const LABEL = 4;

const element = (id) => document.getElementById(id);
const profile = JSON.parse(element("profile").textContent);
const root = { name: "all", module: "", kind: LABEL, depth: 0, start: 0, count: 0, weight: 0 };
const nodes = readNodes();
let focus = root;
let pattern = null;

// Nodes come in depth-first order. `start` is the weight to the left of a node.
function readNodes() {
  const path = [root];
  root.filled = 0;
  return [root].concat(profile.nodes.map(([level, index, kind, count, weight]) => {
    const parent = path[level];
    const [name, module] = profile.functions[index];
    const start = parent.start + parent.filled;
    parent.filled += weight;
    if (parent === root) {
      root.count += count;
      root.weight += weight;
    }
    path[level + 1] = { name, module, kind, count, weight, start, filled: 0, depth: level + 1 };
    return path[level + 1];
  }));
}

function colour(kind, name) {
  let hash = 0;
  for (const letter of name) hash = (hash * 31 + letter.codePointAt(0)) % 1009;
  const { hue, saturation } = KINDS[kind];
  return `hsl(${hue + (hash % 13) - 6} ${saturation}% ${64 + (hash % 11)}%)`;
}

function share(weight) {
  return `${((100 * weight) / (root.weight || 1)).toFixed(2)}%`;
}

function duration(weight) {
  return weight < 1e9 ? `${(weight / 1e6).toFixed(1)} ms` : `${(weight / 1e9).toFixed(2)} s`;
}

function describe(node) {
  const place = node.module && ` (${node.module}${KINDS[node.kind].name === "inlined" ? ", inlined" : ""})`;
  const count = `${node.count.toLocaleString("en")} ${profile.offCpu ? "waits" : "samples"}`;
  return `${node.name}${place}: ${share(node.weight)}, ${duration(node.weight)}, ${count}; ` +
    `self ${share(node.weight - node.filled)}`;
}

const matches = (node) => pattern !== null && node !== root && pattern.test(node.name);

// `left` and `width` are fractions of the graph, which is `pixels` wide.
function makeFrame(node, left, width, pixels) {
  const frame = document.createElement("div");
  frame.node = node;
  frame.textContent = node.name;
  frame.classList.toggle("above", node.depth < focus.depth);
  frame.classList.toggle("match", matches(node));
  Object.assign(frame.style, {
    left: `${100 * left}%`,
    width: `${100 * width}%`,
    top: `${node.depth * ROW_HEIGHT}px`,
    background: colour(node.kind, node.name),
    textIndent: width * pixels < 20 ? "20px" : "",
  });
  return frame;
}

function draw() {
  const graph = element("graph");
  const pixels = graph.clientWidth;
  const scale = 1 / (focus.weight || 1);
  const frames = document.createDocumentFragment();
  let deepest = 0;
  for (const node of nodes) {
    const start = Math.max(node.start, focus.start);
    const width = (Math.min(node.start + node.weight, focus.start + focus.weight) - start) * scale;
    if (width * pixels < NARROWEST) continue;
    frames.append(makeFrame(node, (start - focus.start) * scale, width, pixels));
    deepest = Math.max(deepest, node.depth);
  }
  graph.replaceChildren(frames);
  graph.style.height = `${(deepest + 1) * ROW_HEIGHT}px`;
  element("reset").disabled = focus === root;
}

function zoom(node) {
  focus = node;
  draw();
}

// A match inside another match adds nothing to the total.
function matchedWeight() {
  let weight = 0;
  let end = 0;
  for (const node of nodes) {
    if (node.start < end || !matches(node)) continue;
    weight += node.weight;
    end = node.start + node.weight;
  }
  return weight;
}

// Text that is no regular expression, such as "operator()(", is looked for as it is.
function search() {
  const text = element("search").value;
  try {
    pattern = text ? new RegExp(text, "i") : null;
  } catch {
    pattern = { test: (name) => name.includes(text) };
  }
  element("matched").textContent = pattern ? `${share(matchedWeight())} matched` : "";
  draw();
}

function drawLegend() {
  for (const kind of new Set(nodes.map((node) => node.kind))) {
    const entry = document.createElement("span");
    entry.textContent = KINDS[kind].name;
    entry.style.background = colour(kind, "");
    element("legend").append(entry);
  }
}

document.title = element("title").textContent = `${profile.offCpu ? "Off-CPU" : "CPU"} flame graph`;
element("summary").textContent =
  profile.summary + (profile.dropped ? `; ${profile.dropped} records dropped` : "");
element("graph").onclick = ({ target }) => target.node && zoom(target.node);
element("graph").onmouseover = ({ target }) => {
  if (target.node) element("details").textContent = describe(target.node);
};
element("reset").onclick = () => zoom(root);
element("search").oninput = search;
document.onkeydown = (event) => {
  if (event.key === "Escape") zoom(root);
  if (event.key === "/" && event.target !== element("search")) {
    event.preventDefault();
    element("search").focus();
  }
};
drawLegend();
draw();
let drawnWidth = element("graph").clientWidth;
new ResizeObserver(() => {
  if (element("graph").clientWidth === drawnWidth) return;
  drawnWidth = element("graph").clientWidth;
  requestAnimationFrame(draw);
}).observe(element("graph"));
