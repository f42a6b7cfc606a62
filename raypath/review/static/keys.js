// Keyboard shortcuts. A key is {on, label, does, action, repeats}; `action` gets the key that was pressed.

import { button, dialog, el } from "./dom.js";

let lastInput = null;
let isRepeated = false;

/** Whether the key or button that is being handled is the same as the one before it. */
export function isRepeatedInput() {
  return isRepeated;
}

/** `keys()` gives those of the view that shows. */
export function listen(keys) {
  addEventListener("keydown", (event) => press(event, keys()));
  addEventListener("click", (event) => event.detail && note(event.target.closest("button")?.textContent), true);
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

function note(input) {
  isRepeated = Boolean(input) && input === lastInput;
  lastInput = input;
}

function press(event, keys) {
  const pressed = nameOf(event);
  note(pressed);
  if (!pressed || belongsToControl(event)) return;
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

function belongsToControl({ target, key }) {
  const isTyped = target.closest("input:not([type=range]), textarea, select") || document.querySelector("dialog");
  const activates = target.closest("button, a, summary") && ["Enter", " "].includes(key);
  const slides = target.type === "range" && key.startsWith("Arrow");
  return isTyped || activates || slides;
}
