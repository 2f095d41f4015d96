// The pictures that the model draws: from two or three images, or from one and some values.

import { address, model, post, sourceOf } from "./api.js";
import { copy, element, find, option } from "./dom.js";
import { chosen, follow, remembered } from "./state.js";
import { task } from "./tasks.js";

const WORD_LENGTH = 28;
const NAME_LENGTH = 80; // Even in three-byte letters, it fits a file system's 255 bytes.
const stem = ({ name }) => name.replace(/\.[a-z]\w{1,3}$/i, "");

function fileName(words) {
  const ends = words.map((word) => [...word].slice(-WORD_LENGTH).join(""));
  return `${[...ends.join("-").replace(/[^\p{L}\p{M}\p{N}=_+-]+/gu, "-")].slice(0, NAME_LENGTH).join("")}.png`;
}

/** `describe` gives the route, its body, and the words that name the picture when it is saved. */
function drawing(section, describe) {
  const [image, save] = [section.querySelector("img"), section.querySelector(".save")];
  section.hidden = false;
  return task(section, async () => {
    const [route, body, words] = describe();
    const href = (image.src = address(await post(route, body)));
    save.onclick = () => element("a", { href, download: fileName(words) }).click();
  });
}

function addSlider(factor, index, draw) {
  const row = copy("#slider");
  const [label, output, toA, input, toB] = row.children;
  const tell = () => {
    const words = { 0: "from A", 100: "from B" }[input.value] ?? `${input.value}% to B`;
    output.value = input.ariaValueText = words;
  };
  label.textContent = factor;
  label.htmlFor = input.id = `share-${index}`;
  input.value = factor === model.default_factor ? 0 : 100;
  remembered(input, `share ${factor}`, () => { tell(); draw(); });
  tell();
  for (const [button, value] of [[toA, 0], [toB, 100]]) {
    button.ariaLabel = `Take ${factor} from ${button.textContent}`;
    button.onclick = () => { input.value = value; input.oninput(); };
  }
  find("#sliders").append(row);
  return input;
}

function addSwap() {
  const draw = drawing(find("#drawing"), () => {
    const shares = model.factors.map((factor, at) => [factor, sliders[at].value / 100]);
    const moved = shares.filter(([, share]) => share)
      .map(([factor, share]) => (share < 1 ? `${Math.round(100 * share)}pc-${factor}` : factor));
    const { a, b } = chosen;
    const body = { a: sourceOf(a), b: sourceOf(b), shares: Object.fromEntries(shares) };
    return ["swap", body, moved.length ? [stem(a), "with", moved.join("+"), "of", stem(b)] : [stem(a), "drawn"]];
  });
  const sliders = model.factors.map((factor, index) => addSlider(factor, index, draw));
  follow("ab", draw);
}

function addAnalogy() {
  find("#drawing h2").textContent = "C, changed as A changed into B";
  follow("abc", drawing(find("#drawing"), () => {
    const { a, b, c } = chosen;
    const body = { a: sourceOf(a), b: sourceOf(b), c: sourceOf(c) };
    return ["analogy", body, [stem(c), "as", stem(a), "to", stem(b)]];
  }));
}

function addEdit() {
  const controls = new Map();
  for (const [factor, values] of Object.entries(model.values)) {
    controls.set(factor, element("select", {}, option("as it is", ""), ...values.map((each) => option(each))));
  }
  for (const [factor, [min, max]] of Object.entries(model.ranges)) {
    const placeholder = `${+min.toPrecision(4)} to ${+max.toPrecision(4)}`;
    controls.set(factor, element("input", { type: "number", min, max, step: "any", placeholder }));
  }
  if (!controls.size) return;
  const strength = find("#strength");
  const draw = drawing(find("#editing"), () => {
    const values = [...controls].map(([factor, { value }]) => [factor, value]).filter(([, value]) => value);
    const image = sourceOf(chosen.a);
    const words = [stem(chosen.a), ...values.map((pair) => pair.join("="))];
    if (!values.length) return ["preview", { image }, words];
    const body = { image, values: Object.fromEntries(values), strength: strength.value / 100 };
    return ["edit", body, body.strength === 1 ? words : [...words, `${strength.value}pc`]];
  });
  const tell = () => { find("#editing output").value = strength.ariaValueText = `${strength.value}%`; };
  for (const [factor, control] of controls) {
    control.ariaLabel = `Set ${factor}`;
    find("#values").append(element("label", {}, element("strong", {}, factor), control));
    remembered(control, `value ${factor}`, draw);
  }
  remembered(strength, "strength", () => { tell(); draw(); });
  tell();
  follow("a", draw);
}

export function addDrawing() {
  if (!model.draws) find("#no-drawing").hidden = false;
  else if (model.kind === "Matcher") addAnalogy();
  else {
    addSwap();
    addEdit();
  }
}
