// One code's images as points in a plane, of which any can be picked.

import { get, model } from "./api.js";
import { counted, element, find, labelsOf, option, tile } from "./dom.js";
import { choose, chosen, follow, remembered } from "./state.js";
import { task } from "./tasks.js";

const COLOURS = ["#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#bcbd22", "#17becf"];
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const [map, code, colouring, target] = ["#map", "#map-code", "#map-colour", "#map-target"].map(find);
const [dots, marks] = map.children;
let points = [];
let current; // the point under the pointer, or that the arrows have reached

function shape(tag, attributes, text = "") {
  const made = document.createElementNS(map.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

// The map is 100 units a side.
const circle = ({ x, y }, r, more) => shape("circle", { cx: 100 * x, cy: 100 * y, r, ...more });

function paint() {
  const labelOf = ({ labels }) => (Object.hasOwn(labels, colouring.value) ? labels[colouring.value] : null);
  const values = [...new Set(points.map(labelOf))].filter((value) => value !== null)
    .sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const isKeyed = values.length <= COLOURS.length;
  const hue = (at) => `hsl(${(300 * at) / values.length} 70% ${at % 2 ? 40 : 58}%)`;
  const colours = new Map(values.map((value, at) => [value, isKeyed ? COLOURS[at] : hue(at)]));
  dots.replaceChildren(...points.map((each) => circle(each, 0.9, { fill: colours.get(labelOf(each)) ?? "grey" })));
  find("#key").replaceChildren(...(isKeyed ? values : []).map((value) => {
    const dot = element("span", {}, "● ");
    dot.style.color = colours.get(value);
    return element("li", {}, dot, value);
  }));
}

function mark() {
  const rings = Object.entries(chosen).flatMap(([slot, { row }]) =>
    points.filter((each) => each.row === row).flatMap((each) =>
      [circle(each, 1.8), shape("text", { x: 100 * each.x + 2, y: 100 * each.y - 1.5 }, slot.toUpperCase())]));
  marks.replaceChildren(...rings, ...(current ? [circle(current, 2.4, { class: "current" })] : []));
}

function moveTo(point) {
  if (!point || point === current) return;
  current = point;
  find("#under").replaceChildren(tile(point, []), element("p", { className: "quiet" }, labelsOf(point)));
  mark();
}

const nearest = (among, { x, y }) => {
  const distance = (each) => Math.hypot(each.x - x, each.y - y);
  return among.reduce((best, each) => (distance(each) < distance(best) ? each : best), among[0]);
};

function point({ clientX, clientY }) {
  const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(map.getScreenCTM().inverse());
  moveTo(nearest(points, { x: x / 100, y: y / 100 }));
}

function steer(event) {
  const direction = DIRECTIONS[event.key];
  if (!current || !(direction || event.key === "Enter")) return;
  event.preventDefault();
  if (!direction) return choose(target.value, current);
  const [across, down] = direction;
  moveTo(nearest(points.filter(({ x, y }) => (x - current.x) * across + (y - current.y) * down > 0), current));
}

const load = task(find("#mapping"), async () => {
  const shown = code.value; // Another may be chosen while this one is on its way.
  ({ points } = await get("map", { factor: shown }));
  const factors = [...new Set(points.flatMap(({ labels }) => Object.keys(labels)))];
  colouring.replaceChildren(...factors.map((factor) => option(factor)));
  if (factors.includes(shown)) colouring.value = shown;
  remembered(colouring, "map colour", paint).parentElement.hidden = !factors.length;
  const sample = points.length < model.n_images ? `A sample of ${points.length.toLocaleString("en")} of ` : "";
  find("#mapped").textContent = `${sample}${counted(model.n_images, "image")}.`;
  paint();
  moveTo(points.find(({ row }) => row === chosen.a.row) ?? points[0]);
});

/** Gives the function that first fills the map. */
export function addMap() {
  code.append(...model.factors.map((factor) => option(factor)));
  code.value = model.default_factor;
  target.append(...Object.keys(chosen).map((slot) => option(slot.toUpperCase(), slot)));
  target.value = "b";
  remembered(target, "map target", () => {});
  remembered(code, "map code", load);
  map.onpointermove = point;
  map.onclick = (event) => { point(event); if (current) choose(target.value, current); };
  map.onkeydown = steer;
  follow("abc", mark);
  return load;
}
