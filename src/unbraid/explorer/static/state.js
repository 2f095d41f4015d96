// What the user has chosen. It outlasts a reload of the tab.

const KEY = "unbraid";
const kept = JSON.parse(sessionStorage.getItem(KEY)) ?? {};
const listeners = [];

export const recall = (name) => kept[name];

export function keep(name, value) {
  kept[name] = value;
  try {
    sessionStorage.setItem(KEY, JSON.stringify(kept));
  } catch {
    sessionStorage.removeItem(KEY); // Uploads to a large model can pass the browser's quota.
  }
}

/** Give a control the value that it had, if it can still take it, and keep each new one. */
export function remembered(control, name, onChange) {
  const value = recall(name);
  const fits = !control.options || [...control.options].some((each) => each.value === value);
  if (value !== undefined && fits) control.value = value;
  control.oninput = () => { keep(name, control.value); onChange(); };
  return control;
}

/** The entries in the slots: a, b, and for an analogy c. */
export const chosen = {};

export function choose(slot, entry) {
  const { row, data, name, labels, notes } = entry;
  keep(`slot ${slot}`, chosen[slot] = { row, data, name, labels, notes });
  for (const [slots, listener] of listeners) if (slots.includes(slot)) listener(slot);
}

/** Call `listener` now, and whenever one of these slots changes. */
export function follow(slots, listener) {
  listeners.push([slots, listener]);
  listener();
}
