// Whether A and B match, who A is, and what is nearest to it.

import { model, post, sourceOf } from "./api.js";
import { against, apart, chance, counted, element, find, tile } from "./dom.js";
import { choose, chosen, follow, remembered } from "./state.js";
import { task } from "./tasks.js";

const NEIGHBOURS = 8;
const UNNAMED = "pair"; // The factor of a model that was only given pairs.

function claim({ factor, match }) {
  if (factor === UNNAMED) return match ? "✓ A match" : "✗ Not a match";
  return `${match ? "✓ Same" : "✗ Different"} ${factor}`;
}

const judge = task(find("#matching"), async () => {
  const [a, b] = [chosen.a, chosen.b].map(sourceOf);
  find("#summary").textContent = "";
  const asked = Object.keys(model.thresholds).map((factor) => post("verify", { a, b, factor }));
  const verdicts = await Promise.all(asked);
  const items = verdicts.map((verdict) => element(
    "li",
    { className: verdict.match ? "match" : "" },
    element("strong", {}, claim(verdict)),
    element("span", {}, `${against(verdict.score, verdict.threshold)} Probability ${chance(verdict.probability)}.`),
  ));
  const none = element("li", {}, "This model had no labels or pairs to set a threshold by.");
  find("#verdicts").replaceChildren(...(items.length ? items : [none]));
  find("#summary").textContent = verdicts.filter(({ factor }) => factor === model.default_factor).map(claim);
});

const search = task(find("#searching"), async () => {
  const image = sourceOf(chosen.a);
  const asked = model.factors.map((factor) => post("search", { image, factor, k: NEIGHBOURS }));
  const parts = (await Promise.all(asked)).flatMap(({ factor, threshold, hits }) => {
    const tiles = hits.map((hit) => {
      const lines = [`${hit.match ? "✓ " : ""}${apart(hit.score, threshold)[0]}`];
      if (Object.hasOwn(hit.labels, factor)) lines.push(hit.labels[factor]);
      return tile(hit, lines, () => choose("b", hit));
    });
    const heading = factor === UNNAMED ? "" : element("h3", {}, `By ${factor}`);
    return [heading, element("div", { className: "tiles" }, ...tiles)];
  });
  find("#neighbours").replaceChildren(...parts);
});

const identify = task(find("#identifying"), async () => {
  const body = { image: sourceOf(chosen.a), false_match_rate: +find("#rate").value };
  const { subject, score, threshold, candidates, notes } = await post("identify", body);
  const isKnown = subject !== null;
  const kind = Number.isNaN(+subject) ? "" : `${model.gallery.factor} `; // A number alone is no name.
  find("#who").className = isKnown ? "match" : "";
  find("#who").replaceChildren(
    element("strong", {}, isKnown ? `✓ A is ${kind}${subject}` : "✗ A is nobody in the gallery"),
    element("span", {}, against(score, threshold)),
    element("span", { className: "notes" }, notes.join(" ")),
  );
  find("#candidates").replaceChildren(...candidates.map((each) => {
    const likelihood = each.probability === null ? [] : [`${chance(each.probability)} likely`];
    return tile({ data: each.data, name: each.image }, [`${each.subject}`, ...likelihood]);
  }));
});

export function addMatching() {
  find("#negative").hidden = model.kind !== "Matcher";
  follow("ab", judge);
  follow("a", search);
  if (!model.gallery) return;
  const { n_images, n_subjects, is_shown } = model.gallery;
  find("#identifying").hidden = false;
  find("#enrolled").textContent =
    `The gallery has ${counted(n_images, "image")} of ${counted(n_subjects, "named subject")}.` +
    (is_shown ? " Upload a new picture as A: its own will find themselves." : "");
  remembered(find("#rate"), "rate", identify);
  follow("a", identify);
}
