// The audit's suspects, side by side.

import { get } from "./api.js";
import { element, find, tile } from "./dom.js";
import { choose } from "./state.js";
import { task } from "./tasks.js";

// Each kind's title, and what its left and right images are.
const KINDS = {
  wrong_labels: ["Likely wrong labels", "Suspect", "Fits better"],
  same_subjects: ["Two labels for one subject", "One", "The other"],
  duplicates: ["Duplicates", "One", "Its copy"],
};

function pair(entries, roles) {
  const onclick = () => { choose("a", entries[0]); choose("b", entries[1]); };
  const tiles = entries.map((entry, side) => tile(entry, [roles[side], entry.label]));
  return element("button", { type: "button", className: "pair", onclick }, ...tiles);
}

export const audit = task(find("#auditing"), async () => {
  const found = await get("audit");
  const isLabelled = found.n_subjects > 1;
  const parts = (isLabelled ? Object.keys(KINDS) : ["duplicates"]).flatMap((kind) => {
    const [[title, ...roles], { total, pairs }] = [KINDS[kind], found[kind]];
    const worst = total > pairs.length ? `, of which the worst ${pairs.length} are` : "";
    return [
      element("h3", {}, `${title}: ${total ? total.toLocaleString("en") : "none"}${worst}`),
      element("div", { className: `pairs ${kind}` }, ...pairs.map((each) => pair(each, roles))),
    ];
  });
  const why = element("p", {}, `Without labels for ${found.factor}, only duplicates can be found.`);
  find("#suspects").replaceChildren(...(isLabelled ? [] : [why]), ...parts);
});
