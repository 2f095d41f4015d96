// The chosen images, and the bar that keeps them in view.

import { address, get, model, upload } from "./api.js";
import { copy, element, find, labelsOf, nameOf } from "./dom.js";
import { pick } from "./picker.js";
import { choose, chosen, follow, recall } from "./state.js";

/** What the slot held before a reload. It is sought by name, since its row may have changed. */
async function startingEntry(slot, offset) {
  const before = recall(`slot ${slot}`);
  if (before?.data) return before;
  for (const query of before ? [{ offset: before.row, limit: 1 }, { q: before.name }] : []) {
    const same = (await get("images", query)).images.find(({ name }) => name === before.name);
    if (same) return same;
  }
  return (await get("images", { offset, limit: 1 })).images[0];
}

function addSlot(slot) {
  const section = Object.assign(copy("#slot"), { id: `slot-${slot}` });
  const part = (selector) => section.querySelector(selector);
  const title = slot.toUpperCase();
  const [small, caption] = [element("img", { alt: "" }), element("span", {})];
  let reading; // the upload under way, which any later choice cancels

  function settle(fault = "") {
    reading?.abort();
    section.ariaBusy = null;
    part(".busy").hidden = true;
    part(".fault").textContent = fault;
  }

  async function take(file) {
    settle(file ? "" : "Drop an image file, saved on this computer.");
    if (!file) return;
    const { signal } = (reading = new AbortController());
    section.ariaBusy = "true";
    part(".busy span").textContent = `Reading ${file.name}…`;
    part(".busy").hidden = false;
    try {
      const entry = await upload(file, signal);
      if (!signal.aborted) choose(slot, entry);
    } catch (error) {
      if (!signal.aborted) settle(`${file.name}: ${error.message}`);
    }
  }

  part("h2").textContent = title;
  part("img").alt = `Image ${title}`;
  Object.assign(part(".pick"), { ariaLabel: `Pick ${title}` }).onclick = () =>
    pick(`Pick ${title}`, (entry) => choose(slot, entry));
  Object.assign(part(".upload"), { ariaLabel: `Upload ${title}` }).onclick = () => part("input").click();
  part("input").onchange = ({ target }) => { take(target.files[0]); target.value = ""; };
  section.ondragover = () => section.classList.add("target");
  section.ondragleave = () => section.classList.remove("target");
  section.ondrop = (event) => { section.ondragleave(); take(event.dataTransfer.files[0]); };
  find("#slots").append(section);
  find("#chosen").append(element("p", {}, small, caption));
  follow(slot, () => {
    const entry = chosen[slot];
    settle();
    part("img").src = small.src = address(entry);
    part(".name").textContent = nameOf(entry);
    part(".labels").textContent = labelsOf(entry);
    part(".notes").textContent = entry.notes?.join(" ") ?? "";
    caption.textContent = `${title}: ${nameOf(entry)}`;
  });
}

export async function addSlots() {
  const starts = { a: 0, b: model.n_images - 1 };
  if (model.kind === "Matcher" && model.draws) starts.c = Math.floor(model.n_images / 2);
  for (const [slot, offset] of Object.entries(starts)) {
    choose(slot, await startingEntry(slot, offset));
    addSlot(slot);
  }
  // A file dropped beside a slot would otherwise replace the page.
  window.ondragover = window.ondrop = (event) => event.preventDefault();
}
