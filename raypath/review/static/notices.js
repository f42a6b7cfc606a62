// Every message of the page. A notice belongs to a cause: it goes when that does, and returns when that does.

import { button, el } from "./dom.js";

const PASSING = "passing";
const PASSING_MS = 6000;

const notices = new Map(); // by cause: {text, node}
let passingTimer = 0;

/**
 * Show `text` for `cause`, in place of what that had. A `fault` is red. `controls` are buttons or a form that mend it.
 * It can be closed, which calls `onClose`, unless that is null.
 */
export function notice(cause, text, { fault = false, controls = [], onClose = () => {} } = {}) {
  if (notices.get(cause)?.text === text) return; // a form in it may hold what was typed
  const close = () => {
    clear(cause);
    onClose();
  };
  const tag = fault ? "div.notice.fault" : "div.notice";
  put(cause, text, el(tag, {}, el("p", {}, text), controls, onClose && button("", "Close", close)));
}

/** A word on the last key or click, until the next one. It floats, so that nothing moves under the pointer. */
export function passing(text) {
  put(PASSING, text, el("div.passing", {}, text));
  clearTimeout(passingTimer);
  passingTimer = setTimeout(() => clear(PASSING), PASSING_MS);
}

export function clear(cause) {
  notices.get(cause)?.node.remove();
  notices.delete(cause);
  hideRepeats();
}

function put(cause, text, node) {
  clear(cause);
  notices.set(cause, { text, node });
  document.getElementById("notices").append(node);
  hideRepeats();
}

/** One fault, such as a slide that has moved, can stop several things. It is told once. */
function hideRepeats() {
  const told = new Set();
  for (const { text, node } of notices.values()) {
    node.hidden = told.has(text);
    told.add(text);
  }
}

for (const input of ["keydown", "pointerdown"]) addEventListener(input, () => clear(PASSING), true);
