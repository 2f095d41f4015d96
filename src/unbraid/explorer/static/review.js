// Reviewing a gallery: one question at a time, answered with one key. Names only become text nodes.

const key = new URLSearchParams(location.hash.slice(1)).get("key") ?? "";
const url = (route, query) => `api/review/${route}?${new URLSearchParams({ ...query, key })}`;
const find = (selector) => document.querySelector(selector);
const state = { view: "new", subject: null, skipped: new Set(), latest: null, isBusy: false };

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function ask(route, query, body) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(url(route, query), body && { method: "POST", headers, body: JSON.stringify(body) })
    .catch(() => { throw new Error("The explorer does not answer. Is it still running?"); });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

/** The page moves on only once the server has said that the work is on disk. */
async function act(work = () => {}) {
  if (state.isBusy) return;
  state.isBusy = true;
  find("#view").setAttribute("aria-busy", "true");
  const report = (error) => { find("#error").textContent = error.message; };
  report({ message: "" });
  await Promise.resolve().then(work).catch(report);
  await (state.view === "subjects" ? showSubjects() : showQuestion()).catch(report);
  for (const tab of document.querySelectorAll("[data-view]")) tab.toggleAttribute("aria-current", tab.dataset.view === state.view);
  find("#view").removeAttribute("aria-busy");
  state.isBusy = false;
}

function button(text, shortcut, onclick, ...children) {
  const made = element("button", { type: "button", onclick }, ...children);
  made.prepend(element("span", {}, `${text} `, shortcut ? element("kbd", {}, shortcut) : ""));
  if (shortcut) made.dataset.key = shortcut.toLowerCase();
  return made;
}

/** The name that is typed, or nothing. */
function askName(label, value = "") {
  const dialog = find("#naming");
  find("#naming-label").textContent = label;
  Object.assign(find("#name"), { value }).select();
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => { dialog.onclose = () => resolve(dialog.returnValue && find("#name").value); });
}

function remember({ latest, subjects }) {
  state.latest = latest;
  find("#undo").disabled = !latest;
  find("#latest").textContent = latest ? `Saved: ${latest.text}` : "Nothing has been decided yet.";
  find("#subjects").replaceChildren(...subjects.map(([value]) => element("option", { value })));
}

const tile = ({ picture, name }, onclick) => element(
  "button", { type: "button", className: "tile", title: name, onclick },
  element("img", { src: url("picture", { picture }), alt: "", loading: "lazy" }), element("span", {}, name),
);

function percent(probability) {
  const rounded = Math.round(100 * probability);
  return probability === null ? "" : `, ${{ 0: "under 1", 100: "over 99" }[rounded] ?? rounded}%`;
}

function heading({ kind, subject, pictures, candidates: [other] }) {
  const these = pictures.length > 1 ? "these" : "this";
  return {
    encounter: subject === null ? `Who is in ${these}? Nobody in the gallery is like enough.` : `Is this ${subject}?`,
    group: `These look like one subject. Who is it?`,
    "wrong label": `This is labelled ${subject}. Is it ${other?.subject}?`,
    "same subject": `Are ${subject} and ${other?.subject} one subject?`,
    duplicate: "Is the left picture a copy of the right one?",
  }[kind];
}

async function showQuestion() {
  const isFinding = state.view === "findings";
  const found = await ask("next", { findings: isFinding, skipped: [...state.skipped] });
  remember(found);
  const { question, n_open: open, n_skipped: skipped } = found;
  if (!question) {
    const again = button(`Go back to the ${skipped} that were skipped`, "Enter", () => act(() => state.skipped.clear()));
    find("#view").replaceChildren(element("h2", {}, "Nothing is left here."), skipped ? element("p", {}, again) : "");
    return;
  }
  const { number, kind, pictures, candidates } = question;
  const leftOut = new Set();
  const decide = (action, subject) => act(() => ask("decide", {}, { number, action, subject, left_out: [...leftOut] }));
  const named = (action, label) => async () => { const name = await askName(label); if (name) decide(action, name); };
  const accept = ({ subject }) => () => decide({ "same subject": "merge", duplicate: "remove" }[kind] ?? "assign", `${subject}`);
  const isProposed = isFinding || question.subject !== null;
  const strip = pictures.map((each) => {
    const made = tile(each, () => {
      made.ariaPressed = leftOut.delete(each.picture) || !leftOut.add(each.picture);
    });
    made.ariaPressed = true;
    return made;
  });
  const cards = candidates.map((each, place) => {
    const src = url("picture", { picture: pictures[0].picture, other: each.picture });
    const text = `${each.subject ?? "No name"}${percent(each.probability)}`;
    const made = button(text, `${place + 1}`, accept(each), element("img", { src, alt: `The picture beside ${each.subject}` }));
    made.className = `candidate ${isProposed && !place ? "proposed" : ""}`;
    return made;
  });
  const yes = { "same subject": "Merge them", duplicate: "Remove the copy" }[kind] ?? "Accept";
  const isAboutName = !["same subject", "duplicate"].includes(kind);
  find("#view").replaceChildren(
    element("h2", {}, heading(question)),
    element("div", { className: "actions" },
      isProposed ? button(yes, "Enter", accept(candidates[0])) : "",
      isAboutName ? button("New subject", "N", named("new", "The new subject's name")) : "",
      isAboutName ? button("Another", "A", named("assign", "The subject")) : "",
      isFinding ? button("Leave as it is", "L", () => decide("keep")) : button("Junk", "X", () => decide("remove")),
      button("Skip", "S", () => act(() => state.skipped.add(number))),
      element("span", { className: "quiet" }, `${open - skipped} to go`)),
    ...(pictures.length > 1 || !cards.length ? [element("div", { className: "strip" }, ...strip)] : []),
    element("p", { className: "quiet" }, pictures.length > 1 ? "Press a picture to leave it for later." : pictures[0].name),
    element("div", { className: "candidates" }, ...cards),
  );
}

async function showSubjects() {
  const { subject } = state;
  const found = await ask("subjects", subject === null ? {} : { subject });
  remember(found);
  if (!found.pictures.length) {
    const open = (name) => () => act(() => { state.subject = name; });
    const all = found.subjects.map(([name, count]) => button(`${name} (${count})`, "", open(name)));
    find("#view").replaceChildren(element("h2", {}, `Subjects: ${all.length}`), element("div", { className: "actions" }, ...all));
    return;
  }
  async function rename() {
    const name = await askName(`A new name for ${subject}`, subject);
    if (name) act(async () => { await ask("subjects", {}, { subject, name }); state.subject = name.trim(); });
  }
  const unname = ({ picture }) => () => act(() => ask("subjects", {}, { subject, picture }));
  find("#view").replaceChildren(
    element("h2", {}, subject),
    element("div", { className: "actions" }, button("Rename", "R", rename),
      element("span", { className: "quiet" }, "Press a picture that is someone else's to take the name from it.")),
    element("div", { className: "strip" }, ...found.pictures.map((each) => tile(each, unname(each)))),
  );
}

for (const tab of document.querySelectorAll("[data-view]")) {
  tab.onclick = () => { tab.blur(); act(() => Object.assign(state, { view: tab.dataset.view, subject: null })); };
}
find("#undo").onclick = () => act(() => ask("undo", {}, { decision: state.latest.id }));
addEventListener("keydown", (event) => {
  const isTyping = find("#naming").open || (event.key === "Enter" && event.target.closest("button, a"));
  if (isTyping || event.repeat || event.ctrlKey || event.metaKey || event.altKey || state.isBusy) return;
  const target = find(`[data-key="${CSS.escape(event.key.toLowerCase())}"]`);
  if (target) { event.preventDefault(); target.click(); }
});
act();
