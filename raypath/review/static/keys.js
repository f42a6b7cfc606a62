// Keyboard shortcuts. A key is {on, label, does, action, repeats}; `action` gets the key that was pressed.

import { button, dialog, el } from "./dom.js";

const DOUBLE_TAP_MS = 400;

let enteredFieldAt = -Infinity; // when Enter was last pressed in a field

/** `keys()` gives those of the view that shows. */
export function listen(keys) {
  addEventListener("keydown", (event) => press(event, keys()));
}

export function showKeys(keys) {
  const rows = keys.map(({ label, does }) => [el("dt", {}, el("kbd", {}, label)), el("dd", {}, does)]);
  const close = button("", "Close", () => node.close());
  const node = dialog("Keys", el("dl.keys", {}, rows), close);
}

/** The keys that step through a list: `move` gets 1 or -1. */
export function stepKeys(noun, move) {
  const step = (on, label, does, by) => ({ on, label, does, action: () => move(by), repeats: true });
  return [
    step(["ArrowRight", "ArrowDown", "j"], "→ J", `Next ${noun}`, 1),
    step(["ArrowLeft", "ArrowUp", "k"], "← K", `Previous ${noun}`, -1),
  ];
}

function press(event, keys) {
  const pressed = nameOf(event);
  if (!pressed || isSecondEnter(event) || belongsToControl(event)) return;
  const key = pressed === "?" ? { action: () => showKeys(keys) } : keys.find(({ on }) => on.includes(pressed));
  if (!key) return;
  event.preventDefault();
  if (key.repeats || !event.repeat) key.action(pressed); // a key held down must not answer for a run of cores
}

/** Null for a shortcut of the browser's. */
function nameOf({ key, code, ctrlKey, metaKey, altKey }) {
  if (ctrlKey || metaKey) return key === "z" && !altKey ? "u" : null;
  if (altKey) return null;
  // The digit row counts whatever the layout prints on it.
  const digit = !"+-=?".includes(key) && /^Digit(\d)$/.exec(code)?.[1];
  return digit || (key.length === 1 ? key.toLowerCase() : key);
}

/** Enter leaves a field. If it comes twice, the second is still meant for the field. */
function isSecondEnter({ target, key }) {
  if (key !== "Enter") return false;
  if (target.closest("input, select")) enteredFieldAt = Date.now();
  return Math.abs(Date.now() - enteredFieldAt) < DOUBLE_TAP_MS;
}

function belongsToControl({ target, key }) {
  const isTyped = target.closest("input:not([type=range]), textarea, select") || document.querySelector("dialog");
  const activates = target.closest("button, a, summary") && ["Enter", " "].includes(key);
  const slides = target.type === "range" && key.startsWith("Arrow");
  return isTyped || activates || slides;
}
