// The brush and the polygon, with which a reviewer adds what the model missed, or trims what it drew too large.

import { setTyping } from "./saving.js";
import { strokeWithHalo } from "./viewer.js";

export const [BRUSH, POLYGON] = ["brush", "polygon"];
const RADII_PX = [4, 7, 12, 20, 32, 50, 80]; // on the screen, so zooming in gives a finer brush
const CLOSING_PX = 8; // a click this near the first or the last corner ends a polygon
const STEP_PX = 2; // between the points of a stroke
const MOST_POINTS = 5000; // as the server allows
const OPACITY = 0.45;

/** Paint a drawing ({points, radius_um}) that the server has not yet made an outline of. */
export function paintDrawing(context, viewer, { points, radius_um }, colour) {
  context.save();
  context.beginPath();
  for (const point of [points[0], ...points]) context.lineTo(...viewer.toScreen(...point));
  Object.assign(context, { globalAlpha: OPACITY, fillStyle: colour, strokeStyle: colour, lineCap: "round", lineJoin: "round" });
  if (radius_um) {
    // A line of no length has no ends to round.
    context.lineTo(...viewer.toScreen(...points.at(-1)).map((at) => at + 0.01));
    Object.assign(context, { lineWidth: 2 * radius_um * viewer.scale }).stroke();
  } else context.fill();
  context.restore();
}

export class Tools {
  tool = null;
  #size = 2; // among RADII_PX
  #drawing = null; // the one in hand
  #pointer = null; // on the screen
  #isMoving = false; // whether Shift was held when the button went down

  /** `finished` gets each drawing, as {points, radius_um}. */
  constructor(viewer, finished) {
    Object.assign(this, { viewer, finished });
    const follow = (pointer) => {
      this.#pointer = pointer;
      if (this.tool) viewer.redraw();
    };
    viewer.canvas.addEventListener("pointermove", (event) => follow([event.offsetX, event.offsetY]));
    viewer.canvas.addEventListener("pointerleave", () => follow(null));
    viewer.root.addEventListener("pointerdown", (event) => (this.#isMoving = event.shiftKey), true);
    viewer.onGrab = (start) => this.#grab(start);
  }

  get hasCorners() {
    return this.tool === POLYGON && Boolean(this.#drawing);
  }

  /** Null puts the tool down. An unfinished drawing is dropped. */
  choose(tool) {
    this.tool = tool;
    this.viewer.root.classList.toggle("adding", Boolean(tool));
    this.#hold(null);
  }

  resize(steps) {
    this.#size = Math.min(RADII_PX.length - 1, Math.max(0, this.#size + steps));
    this.viewer.redraw();
  }

  click(point) {
    if (this.tool === BRUSH) return this.#drawing && this.#finish();
    const points = this.#drawing?.points ?? [];
    const isAtEnd = points.length > 0 && [points[0], points.at(-1)].some((end) => this.#apartPx(end, point) < CLOSING_PX);
    if (isAtEnd) this.close();
    else if (points.length < MOST_POINTS) this.#hold({ points: [...points, point], radius_um: null });
  }

  /** End the polygon, if it has corners enough. */
  close() {
    if (this.#drawing.points.length >= 3) this.#finish();
  }

  dropCorner() {
    const points = this.#drawing.points.slice(0, -1);
    this.#hold(points.length ? { ...this.#drawing, points } : null);
  }

  paint(context, colour) {
    const { viewer } = this;
    if (this.#drawing) paintDrawing(context, viewer, this.#drawing, colour);
    context.beginPath();
    if (this.tool === BRUSH && this.#pointer) context.arc(...this.#pointer, RADII_PX[this.#size], 0, 2 * Math.PI);
    if (this.hasCorners) {
      const corners = this.#drawing.points.map((point) => viewer.toScreen(...point));
      context.arc(...corners[0], CLOSING_PX / 2, 0, 2 * Math.PI);
      for (const corner of [...corners, this.#pointer ?? corners.at(-1)]) context.lineTo(...corner);
    }
    strokeWithHalo(context, colour, 1.5);
  }

  #grab(start) {
    if (this.tool !== BRUSH || this.#isMoving) return null;
    const stroke = { points: [start], radius_um: RADII_PX[this.#size] / this.viewer.scale };
    this.#hold(stroke);
    const move = (step) => {
      const point = start.map((at, axis) => at + step[axis]);
      const hasRoom = stroke.points.length < MOST_POINTS;
      if (hasRoom && this.#apartPx(stroke.points.at(-1), point) >= STEP_PX) stroke.points.push(point);
      this.viewer.redraw();
    };
    // Going to another slide drops the stroke, which must not land there.
    return { move, drop: () => this.#drawing === stroke && this.#finish() };
  }

  #finish() {
    this.finished(this.#drawing);
    this.#hold(null);
  }

  #hold(drawing) {
    this.#drawing = drawing;
    setTyping(this.hasCorners && "polygon");
    this.viewer.redraw();
  }

  #apartPx([x, y], [otherX, otherY]) {
    return Math.hypot(x - otherX, y - otherY) * this.viewer.scale;
  }
}
