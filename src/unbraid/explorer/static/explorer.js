// The page: two or three chosen images, and what the model makes of them.

import { model } from "./api.js";
import { audit } from "./audit.js";
import { counted, find } from "./dom.js";
import { addDrawing } from "./drawing.js";
import { addMap } from "./map.js";
import { addMatching } from "./matching.js";
import { addSlots } from "./slots.js";
import { keep, recall } from "./state.js";

/** These take seconds, and so wait until they are asked for. */
function whenOpened(details, fill) {
  details.ontoggle = () => { keep(details.id, details.open); if (details.open) fill(); };
  details.open = Boolean(recall(details.id));
}

find("#about").textContent = `A ${model.kind}, and ${counted(model.n_images, "image")}` +
  (model.gallery?.is_shown ? " of a gallery" : "");
find("#reload").onclick = () => location.reload();
await addSlots();
addDrawing();
addMatching();
whenOpened(find("#mapping"), addMap());
whenOpened(find("#auditing"), audit);
