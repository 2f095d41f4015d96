// Keeping each section true to what is chosen, or saying that it is not.

import { find } from "./dom.js";

const failures = new Map(); // by section. Only that section's next success clears one.

/**
 * Run `work` one call at a time, and once more if it was asked for meanwhile. A moving slider then
 * never queues requests, and a late answer never replaces a newer one. Until then the section's
 * results are dimmed, and if it fails they give way to the reason.
 */
export function task(section, work) {
  let wanted = false;
  return async () => {
    wanted = true;
    if (section.ariaBusy) return;
    section.ariaBusy = "true";
    while (wanted) {
      wanted = false;
      await work().then(() => failures.delete(section), (error) => failures.set(section, error.message));
      for (const result of section.querySelectorAll(".result")) result.hidden = failures.has(section);
      section.querySelector(".fault").textContent = failures.get(section) ?? "";
      find("#error").textContent = [...new Set(failures.values())].join(" ");
      find("#reload").hidden = !failures.size;
    }
    section.ariaBusy = null;
  };
}
