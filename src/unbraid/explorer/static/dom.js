// Making elements and words. Names and labels only ever become text nodes.

import { address, model } from "./api.js";

export const find = (selector) => document.querySelector(selector);
export const copy = (template) => find(template).content.firstElementChild.cloneNode(true);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const option = (text, value = text) => element("option", { value }, text);

/** Rows of an array are named by number, which alone would read as one more label. */
export const nameOf = ({ name }) => (/^\d+$/.test(name) ? `#${name}` : name);

export const labelsOf = ({ labels = {} }) =>
  Object.entries(labels).map((pair) => pair.join(": ")).join(", ");

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** A picture over some lines and its name. With `onclick` it is a button. */
export function tile(entry, lines, onclick) {
  const hasPicture = entry.data || entry.row !== undefined;
  const [height, width] = model.shape; // so that nothing moves when it loads
  return element(
    onclick ? "button" : "span",
    { className: "tile", title: entry.name, ...(onclick && { type: "button", onclick }) },
    hasPicture ? element("img", { loading: "lazy", width, height, src: address(entry), alt: "" }) : "",
    ...lines.map((line) => element("span", {}, line)),
    element("span", { className: "quiet" }, nameOf(entry)),
  );
}

/** A score and its threshold, with as many digits as it takes to tell them apart. */
export function apart(score, threshold) {
  let digits = 3;
  while (digits < 12 && score !== threshold && +score.toFixed(digits) === +threshold?.toFixed(digits)) {
    digits += 1;
  }
  const texts = [score, threshold].map((each) => each?.toFixed(digits).replace(/^-(?=[0.]+$)/, ""));
  return digits > 6 ? texts.map((each) => String(+each)) : texts; // 1e-10, and no row of zeros
}

export function against(score, threshold) {
  const [own, limit] = apart(score, threshold);
  return `Score ${own}, ${score > threshold ? "above" : "not above"} the threshold of ${limit}.`;
}

/** Rounding never makes it certain. */
export function chance(probability) {
  const percent = Math.round(100 * probability);
  return { 0: "under 1%", 100: "over 99%" }[percent] ?? `${percent}%`;
}
