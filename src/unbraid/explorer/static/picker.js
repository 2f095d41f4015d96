// Choosing among the data's images. Names and labels only ever become text nodes.

import { address, call, latest } from "./api.js";

const PAGE = 60;
const [dialog, filter, choices, more, count] =
  ["picker", "filter", "choices", "more", "count"].map((id) => document.getElementById(id));
let choose;
let shownFor = null; // the words that the tiles on show were found by

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Rows of an array are named by number, which alone would read as one more label. */
export const nameOf = ({ name }) => (/^\d+$/.test(name) ? `#${name}` : name);

export function tile(entry, lines, onclick) {
  return element(
    "button",
    { type: "button", className: "tile", title: entry.name, onclick },
    element("img", { src: address(entry), alt: "" }),
    ...lines.map((line) => element("span", {}, line)),
    element("span", { className: "quiet" }, nameOf(entry)),
  );
}

const extend = latest(async () => {
  const q = filter.value;
  const offset = q === shownFor ? choices.children.length : 0;
  const { total, images } = await call(`images?${new URLSearchParams({ q, offset, limit: PAGE })}`);
  const tiles = images.map((entry) =>
    tile(entry, Object.values(entry.labels), () => { dialog.close(); choose(entry); }));
  if (offset) choices.append(...tiles);
  else choices.replaceChildren(...tiles);
  if (document.activeElement === more) tiles[0]?.focus();
  shownFor = q;
  count.textContent = `${choices.children.length} of ${total}`;
  more.hidden = choices.children.length >= total;
});
filter.oninput = () => { shownFor = null; extend(); };
more.onclick = extend;

export function pick(title, onChoice) {
  choose = onChoice;
  document.getElementById("picker-title").textContent = title;
  dialog.showModal();
  if (shownFor === null) extend();
}
