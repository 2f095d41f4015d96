// Choosing among the data's images.

import { get } from "./api.js";
import { element, find, tile } from "./dom.js";
import { task } from "./tasks.js";

const PAGE = 60;
const DOUBLE_CLICK_MS = 600;
const [dialog, filter, choices, more, count] = ["#picker", "#filter", "#choices", "#more", "#count"].map(find);
let onChoice;
let shownFor = null; // the words that the tiles on show were found by
let takesFirst = false; // whether Enter came before the tiles did

const extend = task(dialog, async () => {
  const q = filter.value;
  const offset = q === shownFor ? choices.children.length : 0;
  const { total, images } = await get("images", { q, offset, limit: PAGE });
  if (q !== filter.value) return;
  const tiles = images.map((entry) =>
    tile(entry, Object.values(entry.labels), (event) => take(entry, event)));
  if (offset) choices.append(...tiles);
  else choices.replaceChildren(...tiles);
  if (document.activeElement === more) tiles[0]?.focus();
  shownFor = q;
  count.textContent = total ? `${choices.children.length} of ${total}` : "No name or label has those words.";
  more.hidden = choices.children.length >= total;
  if (takesFirst && dialog.open) tiles[0]?.click();
  takesFirst = false;
});

function take(entry, { detail, clientX, clientY }) {
  dialog.close();
  onChoice(entry);
  if (!detail) return;
  // The second half of a double click would land on whatever the dialog covered.
  const shield = element("div", { className: "shield", onmousedown: (event) => event.preventDefault() });
  Object.assign(shield.style, { left: `${clientX}px`, top: `${clientY}px` });
  document.body.append(shield);
  setTimeout(() => shield.remove(), DOUBLE_CLICK_MS);
}

function search() {
  shownFor = null;
  takesFirst = false;
  extend();
}

filter.oninput = search;
more.onclick = extend;
filter.onkeydown = (event) => {
  if (event.isComposing || !["Enter", "ArrowDown"].includes(event.key)) return;
  event.preventDefault();
  if (event.key === "ArrowDown") choices.firstChild?.focus();
  else if (shownFor === null) takesFirst = true;
  else choices.firstChild?.click();
};
choices.onkeydown = (event) => {
  const tiles = [...choices.children];
  const across = tiles.filter((each) => each.offsetTop === tiles[0].offsetTop).length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[event.key];
  if (!step) return;
  event.preventDefault();
  const to = tiles.indexOf(event.target) + step;
  (to < 0 ? filter : tiles[Math.min(to, tiles.length - 1)]).focus();
};

export function pick(title, listener) {
  onChoice = listener;
  find("#picker-title").textContent = title;
  filter.value = "";
  dialog.showModal();
  if (shownFor === "") return;
  choices.replaceChildren();
  search();
}
