// The page: two or three chosen images, and what the model makes of them.

import { address, call, latest, upload } from "./api.js";
import { element, nameOf, pick, tile } from "./picker.js";

const NEIGHBOURS = 8;
const find = (selector) => document.querySelector(selector);
const copy = (template) => find(template).content.firstElementChild.cloneNode(true);

const model = await call("model");
const isMatcher = model.kind === "Matcher";
const sources = {}; // by slot: a, b, and for an analogy c
const shares = new Map();

const draw = latest(async () => {
  if (!model.draws) return;
  const request = isMatcher
    ? call("analogy", sources)
    : call("swap", { ...sources, shares: Object.fromEntries(shares) });
  find("#drawn").src = address(await request);
});

const judge = latest(async () => {
  const { a, b } = sources;
  const asked = Object.keys(model.thresholds).map((factor) => call("verify", { a, b, factor }));
  const items = (await Promise.all(asked)).map(({ factor, match, score, threshold, probability }) =>
    element(
      "li",
      { className: match ? "match" : "" },
      element("strong", {}, `${match ? "✓ Same" : "✗ Not the same"} ${factor}`),
      element("span", {}, `Score ${score.toFixed(3)}, ${match ? "above" : "not above"} the ` +
        `threshold of ${threshold.toFixed(3)}. Probability ${(100 * probability).toFixed(0)}%.`),
    ));
  const none = element("li", {}, "This model had no labels or pairs to set a threshold by.");
  find("#verdicts").replaceChildren(...(items.length ? items : [none]));
});

const search = latest(async () => {
  const image = sources.a;
  const asked = model.factors.map((factor) => call("search", { image, factor, k: NEIGHBOURS }));
  const parts = (await Promise.all(asked)).flatMap(({ factor, hits }) => {
    const tiles = hits.map((hit) => {
      const lines = [`${hit.match ? "✓ " : ""}${hit.score.toFixed(3)}`];
      if (Object.hasOwn(hit.labels, factor)) lines.push(hit.labels[factor]);
      return tile(hit, lines, () => put("b", hit));
    });
    return [element("h3", {}, `By ${factor}`), element("div", { className: "tiles" }, ...tiles)];
  });
  find("#neighbours").replaceChildren(...parts);
});

function show(slot, { row, data, name, labels = {} }) {
  sources[slot] = data ? { data } : { row };
  const part = (selector) => find(`#slot-${slot} ${selector}`);
  part("img").src = address(sources[slot]);
  part(".name").textContent = nameOf({ name });
  part(".labels").textContent = Object.entries(labels).map((pair) => pair.join(": ")).join(", ");
  part(".fault").textContent = "";
}

function put(slot, entry) {
  show(slot, entry);
  draw();
  if (slot !== "c") judge();
  if (slot === "a") search();
}

function addSlot(slot) {
  const section = Object.assign(copy("#slot"), { id: `slot-${slot}` });
  const part = (selector) => section.querySelector(selector);
  const title = slot.toUpperCase();
  const take = async (file) => {
    try {
      if (!file) throw new Error("Drop an image file, saved on this computer.");
      put(slot, { ...(await upload(file, model.max_upload_bytes)), name: file.name });
    } catch (error) {
      part(".fault").textContent = file ? `${file.name}: ${error.message}` : error.message;
    }
  };
  part("h2").textContent = title;
  part("img").alt = `Image ${title}`;
  Object.assign(part(".pick"), { ariaLabel: `Pick ${title}` }).onclick = () =>
    pick(`Pick ${title}`, (entry) => put(slot, entry));
  Object.assign(part(".upload"), { ariaLabel: `Upload ${title}` }).onclick = () =>
    part("input").click();
  part("input").onchange = ({ target }) => { take(target.files[0]); target.value = ""; };
  section.ondragover = () => section.classList.add("target");
  section.ondragleave = () => section.classList.remove("target");
  section.ondrop = (event) => { section.ondragleave(); take(event.dataTransfer.files[0]); };
  find("#slots").append(section);
}

function addSlider(factor, index) {
  const row = copy("#slider");
  const [label, output, toA, input, toB] = row.children;
  const set = (percent) => {
    input.value = percent;
    shares.set(factor, percent / 100);
    output.value = input.ariaValueText = { 0: "from A", 100: "from B" }[percent] ?? `${percent}% to B`;
  };
  label.textContent = factor;
  label.htmlFor = input.id = `share-${index}`;
  toA.ariaLabel = `Take ${factor} from A`;
  toB.ariaLabel = `Take ${factor} from B`;
  toA.onclick = () => { set(0); draw(); };
  toB.onclick = () => { set(100); draw(); };
  input.oninput = () => { set(input.valueAsNumber); draw(); };
  set(factor === model.default_factor ? 0 : 100);
  find("#sliders").append(row);
}

// A file dropped beside a slot would otherwise replace the page.
window.ondragover = window.ondrop = (event) => event.preventDefault();
find("#about").textContent = `A ${model.kind}, and ${model.n_images.toLocaleString("en")} images`;
find("#drawing h2").textContent = isMatcher ? "C, changed as A changed into B" : "Drawn from both";
find(model.draws ? "#drawing" : "#no-drawing").hidden = false;
if (!isMatcher) model.factors.forEach(addSlider);

const starts = { a: 0, b: model.n_images - 1 };
if (isMatcher && model.draws) starts.c = Math.floor(model.n_images / 2);
for (const [slot, offset] of Object.entries(starts)) {
  addSlot(slot);
  show(slot, (await call(`images?offset=${offset}&limit=1`)).images[0]);
}
draw();
judge();
search();
