// Building the page. Users' text only ever becomes text nodes.

/** An element. `tag` may carry classes, as in "p.quiet"; children that are false, null or empty are left out. */
export function el(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = document.createElement(name);
  node.classList.add(...classes);
  for (const [key, value] of Object.entries(properties)) {
    if (key === "style") Object.assign(node.style, value);
    else if (key.includes("-")) node.setAttribute(key, value);
    else node[key] = value;
  }
  return fill(node, ...children);
}

// A click is lost if its target is replaced between press and release, so what holds that target waits to be filled.
let pressed = null;
const postponed = new Map();

export function fill(node, ...children) {
  if (pressed && node.contains(pressed)) postponed.set(node, children);
  else node.replaceChildren(...children.flat(3).filter((child) => child || child === 0));
  return node;
}

function release() {
  pressed = null;
  for (const [node, children] of postponed) fill(node, ...children);
  postponed.clear();
}

function press({ target, button: which }) {
  release();
  if (!which && target.closest("button, a, li, figure, [role=option]")) pressed = target;
}

addEventListener("pointerdown", press, true);
for (const end of ["pointerup", "pointercancel"]) addEventListener(end, () => setTimeout(release), true);
// By the time of the click its target is decided, and what the click changes should show at once.
addEventListener("click", release, true);

/** A button that gives the keyboard back to the view after a click. A double click acts once, unless it `repeats`. */
export function button(key, label, action, properties = {}) {
  const onclick = (event) => {
    if (event.detail) event.currentTarget.blur();
    if (event.detail < 2 || properties.repeats) action();
  };
  return el(
    "button",
    { type: "button", onclick, ...properties },
    key && el("kbd", { "aria-hidden": true }, key),
    label,
  );
}

/** A labelled list of [value, text] choices. While it is typed into, it keeps the keyboard until Enter or Escape. */
export function select(label, choices, action) {
  const list = el(
    "select",
    { "aria-label": label },
    choices.map(([value, text]) => el("option", { value }, text)),
  );
  let isTyped = false;
  list.addEventListener("pointerdown", () => (isTyped = false));
  list.onkeydown = (event) => {
    isTyped = true;
    if (!["Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    list.blur();
  };
  list.onchange = () => {
    if (!isTyped) list.blur();
    action(list.value);
  };
  return list;
}

export function dialog(title, ...children) {
  const node = el("dialog", { "aria-label": title, onclose: () => node.remove() }, el("h2", {}, title), ...children);
  document.body.append(node);
  node.showModal();
  return node;
}

export function form(action, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    action();
  };
  return el("form", { onsubmit }, ...children);
}

export function swatch(colour) {
  return el("i.swatch", { style: { background: colour } });
}

export function facts(pairs) {
  const known = pairs.filter(([, value]) => value || value === 0);
  return el(
    "dl",
    {},
    known.map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]),
  );
}

export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

export function percent(share) {
  return `${Math.round(100 * share)}%`;
}

/** Size a canvas's pixels to its box. Returns its context, in CSS pixels, and that box's width and height. */
export function surface(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  const [across, down] = [width, height].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down) Object.assign(canvas, { width: across, height: down });
  const context = canvas.getContext("2d");
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  return [context, width, height];
}
