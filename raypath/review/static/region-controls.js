// The keys and buttons with which regions are corrected.

import { button, el, swatch } from "./dom.js";
import { stepKeys } from "./keys.js";
import { colourOfClass } from "./region-drawing.js";
import { verdict } from "./region-facts.js";
import { BRUSH, POLYGON } from "./region-tools.js";

const DIGITS = [..."123456789"];

export function keysOf(view) {
  const { book, tools } = view;
  const key = (on, label, does, action, repeats = false) => ({ on, label, does, action, repeats });
  const layerOf = (letter) => Object.keys(view.layers).find((name) => name[0] === letter);
  return [
    key(["Enter"], "Enter", "Accept the region, and go on. While a polygon is drawn: close it", () => view.confirm()),
    key(["x"], "X", `Reject the region: it is ${book.background}. With a tool: trim`, () => view.choose(book.background)),
    key(DIGITS.slice(0, book.classes.length - 1), "1–9", "Give the region that class. With a tool: draw it", (digit) => view.choose(book.classes[digit])),
    key(["n", " "], "N", "Pass on to the next region", () => view.pass()),
    key(["p"], "P", "Back to the region before", () => view.previous()),
    key(["b"], "B", "Take or put down the brush. Shift and a drag then move the slide", () => view.use(BRUSH)),
    key(["[", "]"], "[ ]", "A smaller or larger brush", (pressed) => tools.resize(pressed === "[" ? -1 : 1), true),
    key(["g"], "G", "Draw a polygon: click its corners, and then the first again", () => view.use(POLYGON)),
    key(["Escape"], "Esc", "Put the tool down", () => view.use(null)),
    key(["v"], "V", "Declare all that is in view checked: it is right as it shows", () => view.checkView()),
    key(["s"], "S", "Declare the whole slide checked", () => view.checkSlide()),
    key(["Delete", "Backspace"], "Delete", "Take back your answer on the region, or a polygon's last corner", () => view.erase()),
    key(["u"], "U", "Undo", () => view.undo()),
    key(["h", "r", "a"], "H R A", "Show or hide the heatmap, regions and annotations", (letter) => view.toggle(layerOf(letter))),
    ...stepKeys("slide", (by) => view.stepSlide(by)),
    ...view.viewer.keys,
  ];
}

/** With a tool in hand, the classes say what it draws. Otherwise they answer the region. */
export function answerBar(view) {
  const { book, tools, region } = view;
  const disabled = !tools.tool && !region;
  const choice = (key, name, text) => {
    const properties = { disabled, "aria-pressed": Boolean(tools.tool) && name === view.paint };
    return button(key, [swatch(colourOfClass(book, name)), text], () => view.choose(name), properties);
  };
  const classes = book.classes.slice(1).map((name, index) => choice(DIGITS[index], name, name));
  const accept = button("Enter", "Accept", () => view.confirm(), { className: "primary", disabled: !region });
  // A bare "Reject" reads as "no" to the question, and would turn tumour of another class into background.
  const rejecting = classes.length > 1 ? `None of these: ${book.background}` : "Reject";
  const reject = choice("X", book.background, tools.tool ? "Trim" : rejecting);
  return [el("p.prompt", {}, prompt(view)), el("span", {}, accept, classes, reject)];
}

export function toolBar(view) {
  const tool = (key, name, text) => button(key, text, () => view.use(name), { "aria-pressed": view.tools.tool === name });
  return [
    el("span", {}, tool("B", BRUSH, "Brush"), tool("G", POLYGON, "Polygon")),
    el("span", {}, button("V", "View is checked", () => view.checkView()), button("S", "Slide is checked", () => view.checkSlide())),
    el("span", {}, button("U", "Undo", () => view.undo()), button("N", "Next", () => view.pass())),
  ];
}

export function layerButtons(view) {
  const toggle = ([name, isOn]) => button(name[0].toUpperCase(), name, () => view.toggle(name), { "aria-pressed": isOn });
  return Object.entries(view.layers).map(toggle);
}

function prompt({ book, tools, region, paint, isReady }) {
  if (tools.tool) {
    const doing = paint === book.background ? `Trimming: what you cover is ${paint}.` : `Drawing ${paint}.`;
    const how = tools.tool === BRUSH ? "Drag to paint; [ and ] set the size." : "Click the corners; Enter closes it.";
    return [el("b", {}, doing), ` ${how} Esc puts the tool down.`];
  }
  if (!region || !isReady) return "Click a region, or press N for the most doubtful one.";
  const question = region.is_near_miss ? `Did the model miss ${region.name} here?` : `Is this ${region.name}?`;
  const said = book.answersOn(region).map((answer) => ` ${answer.reviewer}: ${verdict(book, region, answer)}.`);
  return [el("b", {}, question), said];
}
