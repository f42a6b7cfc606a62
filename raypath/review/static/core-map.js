// A slide's cores where they lie, coloured by class. Each also shows its class's key, so colour is never the only cue.

import { EXCLUDE, SPLIT } from "./core-book.js";
import { el, surface } from "./dom.js";

const MOST_RADIUS_PX = 26;
const DISPUTED = "#b3261e";
const LEGEND = "Solid: reviewed · Dot: flagged · C: control";
const LEGEND_OF_TEACHING = "Pale: the model's class · Dot: in doubt";

export function classKey(book, name) {
  const index = book.classes.indexOf(name);
  return index >= 0 ? String(index + 1) : ({ [EXCLUDE]: "X", [SPLIT]: "?" }[name] ?? "");
}

/** A core's dot: full once reviewed, and pale until then. */
export function dotStyle(book, core) {
  if (core.final === SPLIT) return { background: DISPUTED, color: "#ffffff" };
  const colour = book.colours.get(book.classOf(core)) ?? "#8c8c8c";
  const [red, green, blue] = [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16));
  const isSolid = book.isVouched(core);
  const dark = isSolid && 0.3 * red + 0.59 * green + 0.11 * blue < 140;
  return { background: isSolid ? colour : `${colour}55`, color: dark ? "#ffffff" : "#1d232a" };
}

export function dot(book, core) {
  return el("i.dot", { style: dotStyle(book, core) }, classKey(book, book.classOf(core)));
}

export class CoreMap {
  #current = null;
  #places = [];
  #radius = 0;

  constructor(book, choose) {
    this.book = book;
    this.canvas = el("canvas", { role: "img", "aria-label": "The slide's cores by class" });
    this.legend = el("small.quiet");
    this.root = el("div.map", {}, el("div", {}, this.canvas), this.legend);
    this.canvas.onclick = ({ offsetX, offsetY }) => {
      const hit = this.#places.find(([, x, y]) => Math.hypot(x - offsetX, y - offsetY) <= this.#radius + 1);
      if (hit && hit[0].status !== "missing") choose(hit[0]);
    };
    new ResizeObserver(() => this.show(this.#current)).observe(this.root);
  }

  show(current) {
    this.#current = current;
    const cores = this.book.slides.get(current?.slide_id) ?? [];
    this.root.hidden = cores.length < 2;
    if (this.root.hidden) return;
    this.legend.textContent = this.book.isTaught ? LEGEND_OF_TEACHING : LEGEND;
    const [context, ...size] = surface(this.canvas);
    this.#lay(cores, size);
    Object.assign(context, {
      textAlign: "center",
      textBaseline: "middle",
      font: `600 ${Math.min(13, 1.3 * this.#radius)}px system-ui`,
    });
    for (const [core, x, y] of this.#places) this.#drawCore(context, core, x, y);
  }

  #lay(cores, size) {
    const steps = cores.slice(1).map((core, index) => Math.hypot(core.x - cores[index].x, core.y - cores[index].y));
    const pitch = steps.sort((a, b) => a - b)[steps.length >> 2] || 1;
    const spans = ["x", "y"].map((axis) => [Math.min, Math.max].map((end) => end(...cores.map((core) => core[axis]))));
    const fits = spans.map(([low, high], axis) => (size[axis] - 6) / (high - low + pitch));
    const scale = Math.max(0, Math.min(...fits, MOST_RADIUS_PX / (0.43 * pitch)));
    const place = (at, axis) => size[axis] / 2 + (at - (spans[axis][0] + spans[axis][1]) / 2) * scale;
    this.#radius = 0.43 * pitch * scale;
    this.#places = cores.map((core) => [core, place(core.x, 0), place(core.y, 1)]);
  }

  #drawCore(context, core, x, y) {
    const radius = this.#radius;
    const circle = (...where) => {
      context.beginPath();
      context.arc(...where, 0, 2 * Math.PI);
    };
    const coloured = core.status === "present" || core.final;
    const { background, color } = coloured ? dotStyle(this.book, core) : { background: "#ffffff", color: "#59636e" };
    circle(x, y, core.status === "missing" ? radius / 3 : radius);
    Object.assign(context, { fillStyle: background, strokeStyle: "#c4cad1", lineWidth: 1 }).fill();
    if (background === "#ffffff") context.stroke();
    context.fillStyle = color;
    const text = coloured ? classKey(this.book, this.book.classOf(core)) : core.status === "control" ? "C" : "";
    if (radius > 5) context.fillText(text, x, y + 1);
    if (this.book.reasons(core).length && this.book.isOpen(core)) {
      circle(x + 0.72 * radius, y - 0.72 * radius, Math.max(2, radius / 4.5));
      Object.assign(context, { fillStyle: "#1d232a" }).fill();
    }
    if (core === this.#current) {
      circle(x, y, radius + 1.5);
      Object.assign(context, { strokeStyle: "#1d232a", lineWidth: 2.5 }).stroke();
    }
  }
}
