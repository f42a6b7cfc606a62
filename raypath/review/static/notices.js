// Messages under the header. One of each kind shows at a time, until it is closed.

import { post } from "./api.js";
import { button, el, form } from "./dom.js";

const shown = new Map();
const lost = new Set();

export function notice(kind, text, ...more) {
  clear(kind);
  const close = button("", "Close", () => clear(kind));
  const node = el(
    kind === "error" || kind === "unsaved" ? "div.notice.bad" : "div.notice",
    {},
    el("p", {}, text),
    more,
    close,
  );
  shown.set(kind, node);
  document.getElementById("notices").append(node);
}

export function clear(kind) {
  shown.get(kind)?.remove();
}

/** Until its notice is closed, each failure is added to those before it. */
export function unsaved(what, error) {
  if (!shown.get("unsaved")?.isConnected) lost.clear();
  notice("unsaved", `Not saved: ${[...lost.add(what)].join(", ")}. ${error.message}`);
}

export function report(error) {
  if (!error.moved) notice("error", error.message);
  else if (!shown.has("moved")) askForFolder(error.message);
}

function askForFolder(message) {
  const folder = el("input", { placeholder: "Its new folder", "aria-label": "New folder", required: true });
  const take = () => post("folder", { folder: folder.value }).then(() => location.reload(), report);
  notice("moved", message, form(take, folder, el("button", {}, "Use this folder")));
}
