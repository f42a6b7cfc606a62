// A canvas to pan and zoom. The world is in µm, and a box is [left, top, width, height].

import { button, el, surface } from "./dom.js";
import { report, reporting } from "./faults.js";
import { clear } from "./notices.js";

export const LABEL_LINE_PX = 14;
export const UNTURNED = [1, 0, 0, 1];
const LABEL_FONT = "600 11px system-ui";
const CLICK_PX = 4;
const MOST_ZOOM = 6; // screen pixels to one of the scan

export function drawScaleBar(context, width, height, scale) {
  const mostUm = Math.min(140, width / 3) / scale;
  const power = 10 ** Math.floor(Math.log10(mostUm));
  const um = power * [5, 2, 1].find((step) => step * power <= mostUm * 1.0001);
  const text = um >= 1000 ? `${um / 1000} mm` : `${Number(um.toPrecision(1))} µm`;
  Object.assign(context, {
    font: "11px system-ui",
    textAlign: "left",
    textBaseline: "alphabetic",
    fillStyle: "#ffffffd9",
  });
  context.fillRect(4, height - 28, Math.max(um * scale, context.measureText(text).width) + 10, 24);
  context.fillStyle = "#1d232a";
  context.fillRect(9, height - 11, um * scale, 3);
  context.fillText(text, 9, height - 15);
}

/** Stroke the current path so that it shows on tissue and on glass. */
export function strokeWithHalo(context, colour, width, dashes = []) {
  Object.assign(context, { strokeStyle: "#ffffffd9", lineWidth: width + 2.5, lineJoin: "round" }).stroke();
  context.setLineDash(dashes);
  Object.assign(context, { strokeStyle: colour, lineWidth: width }).stroke();
  context.setLineDash([]);
}

export function labelWidth(context, text) {
  return Object.assign(context, { font: LABEL_FONT }).measureText(text).width;
}

/** Text on white, centred on a point. */
export function drawLabel(context, text, x, y) {
  const width = labelWidth(context, text);
  Object.assign(context, { textAlign: "center", textBaseline: "middle", fillStyle: "#ffffffd9" });
  context.fillRect(x - width / 2 - 2, y - LABEL_LINE_PX / 2, width + 4, LABEL_LINE_PX);
  Object.assign(context, { fillStyle: "#1d232a" }).fillText(text, x, y + 1);
}

export function turned([a, b, c, d], [x, y]) {
  return [a * x + c * y, b * x + d * y];
}

function turnedBack([a, b, c, d], point) {
  return turned([a, c, b, d], point);
}

function middle([left, top, width, height]) {
  return [left + width / 2, top + height / 2];
}

export class Viewer {
  centre = [0, 0];
  scale = 1; // CSS pixels to a µm
  size = [1, 1];
  turn = UNTURNED; // a rotation or mirroring from the world to the screen, in the order of a canvas's transform
  overlay = () => {}; // draws on top, in CSS pixels
  onClick = () => {};
  onGrab = () => null; // may return {move, drop}, to drag something other than the view
  onMove = () => {}; // called after the user has zoomed, moved or fitted the view
  onSharp = () => {}; // called after each drawing for which no tile is still on its way
  #awaited = null;
  #home = null;
  #fitted = null; // the box that the view follows, until the user moves it
  #scene = {};
  #frame = 0;
  #resizing = new ResizeObserver(() => this.draw());

  constructor(label) {
    this.canvas = el("canvas", { role: "img", "aria-label": label });
    const tools = [
      ["−", "Zoom out", 1 / 1.6],
      ["+", "Zoom in", 1.6],
    ].map(([text, title, factor]) => button("", text, () => this.zoom(factor), { title, repeats: true }));
    this.excuse = el("p.excuse");
    this.root = el(
      "div.viewer",
      {},
      this.canvas,
      this.excuse,
      el(
        "div.zoom",
        {},
        tools,
        button("", "Fit", () => this.fit()),
      ),
    );
    this.#resizing.observe(this.root);
    this.canvas.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    this.canvas.onpointerdown = (event) => this.#drag(event);
  }

  get keys() {
    const zoom = (key) => this.zoom(key === "-" ? 1 / 1.6 : 1.6);
    return [
      { on: ["+", "=", "-"], label: "+ −", does: "Zoom; so does the wheel. Drag to move", action: zoom, repeats: true },
      { on: ["f"], label: "F", does: "Fit the picture to the window", action: () => this.fit() },
    ];
  }

  /**
   * Show nothing until `work` has ended, so that no picture stands under another's name. Gives its value, or undefined
   * if it failed or other work has come since. The cause of a failure stays in place of the picture.
   */
  async loading(work) {
    const awaited = (this.#awaited = Symbol());
    this.show({});
    this.excuse.textContent = "";
    try {
      const value = await work;
      if (awaited !== this.#awaited) return undefined;
      clear("picture");
      clear("tiles");
      return value;
    } catch (error) {
      if (awaited !== this.#awaited) return undefined;
      this.excuse.textContent = error.message;
      report("picture", error);
      return undefined;
    }
  }

  /**
   * A `picture` ({bitmap, box}), a `pyramid`, or both: its tiles then take over where they are finer.
   * `openPyramid()` may stand for the pyramid, and is called once that is needed.
   */
  show(scene, refit = true) {
    this.#scene = scene;
    this.#home = (scene.picture ?? scene.pyramid)?.box;
    if (refit) this.#fitted = this.#home;
    this.draw();
  }

  fit(box = this.#home) {
    this.#fitted = box;
    this.redraw();
    this.onMove();
  }

  /** Show the same part of this picture as `leader` shows of its own, each as it is turned. */
  follow(leader) {
    if (!this.#home || !leader.#home) return;
    this.#fitted = leader.#fitted && this.#home;
    const offset = middle(leader.#home).map((at, axis) => leader.centre[axis] - at);
    const ours = turnedBack(this.turn, turned(leader.turn, offset));
    this.centre = middle(this.#home).map((at, axis) => at + ours[axis]);
    this.scale = leader.scale;
    this.redraw();
  }

  /** For a viewer that leaves the page. What is still on its way is dropped. */
  close() {
    this.#resizing.disconnect();
    this.#awaited = null;
    this.show({});
  }

  zoom(factor, at = this.size.map((side) => side / 2)) {
    if (!this.#home) return;
    const before = this.toWorld(...at);
    const least = this.#scaleFor(this.#home) / 4;
    this.scale = Math.max(least, Math.min(this.scale * factor, Math.max(MOST_ZOOM / this.#finestMpp(), 8 * least)));
    this.#moveBy(this.toWorld(...at).map((now, axis) => before[axis] - now));
  }

  toWorld(...point) {
    const offset = point.map((at, axis) => (at - this.size[axis] / 2) / this.scale);
    return turnedBack(this.turn, offset).map((at, axis) => this.centre[axis] + at);
  }

  toScreen(...point) {
    const offset = point.map((at, axis) => at - this.centre[axis]);
    return turned(this.turn, offset).map((at, axis) => at * this.scale + this.size[axis] / 2);
  }

  /** The corners of a box around all of the world that shows: the least x and y, and the greatest. */
  bounds() {
    const [width, height] = this.size;
    const corners = [0, width].flatMap((x) => [0, height].map((y) => this.toWorld(x, y)));
    return [Math.min, Math.max].map((extreme) => [0, 1].map((axis) => extreme(...corners.map((at) => at[axis]))));
  }

  /** Before the view's `turn`. Edges land on whole device pixels, or seams would show between tiles. */
  rectangle([left, top, width, height]) {
    const place = (...point) => point.map((at, axis) => (at - this.centre[axis]) * this.scale + this.size[axis] / 2);
    const corners = [...place(left, top), ...place(left + width, top + height)];
    const [x, y, right, bottom] = corners.map((at) => Math.round(at * devicePixelRatio) / devicePixelRatio);
    return [x, y, right - x, bottom - y];
  }

  drawImage(context, image, box) {
    context.drawImage(image, ...this.rectangle(box));
  }

  redraw() {
    this.#frame ||= requestAnimationFrame(() => this.draw());
  }

  draw() {
    cancelAnimationFrame(this.#frame);
    this.#frame = 0;
    const [context, ...size] = surface(this.canvas);
    if (!this.#home || !size[0] || !size[1]) return;
    this.size = size;
    if (this.#fitted) {
      this.centre = middle(this.#fitted);
      this.scale = this.#scaleFor(this.#fitted);
    }
    context.save();
    context.transform(...this.turn, size[0] / 2, size[1] / 2);
    context.translate(-size[0] / 2, -size[1] / 2);
    const isSharp = this.#drawScene(context);
    context.restore();
    this.overlay(context);
    drawScaleBar(context, ...size, this.scale);
    this.canvas.dataset.view = JSON.stringify([...this.centre, this.scale]);
    if (isSharp) this.onSharp();
  }

  /** Whether all that it needs has arrived. */
  #drawScene(context) {
    const { picture, pyramid } = this.#scene;
    const alone = picture && this.scale > 0.9 * this.#scaleFor(picture.box); // its neighbours show on zooming out
    const pictureSuffices = alone && this.#fitted && picture.bitmap.width >= 0.5 * this.rectangle(picture.box)[2];
    let isSharp = true;
    context.save();
    context.beginPath();
    context.rect(...this.rectangle(alone || !pyramid ? picture.box : pyramid.box));
    context.clip();
    if (picture) this.drawImage(context, picture.bitmap, picture.box);
    if (!pictureSuffices && pyramid) {
      const coarsestMpp = alone ? picture.box[2] / picture.bitmap.width / 1.1 : Infinity;
      isSharp = pyramid.draw(context, this, coarsestMpp, () => this.redraw());
    }
    context.restore();
    if (picture && pyramid && !alone) context.strokeRect(...this.rectangle(picture.box));
    if (!this.#fitted) this.#openPyramid();
    return isSharp;
  }

  /** Only once the user zooms or drags: a core's picture can be judged though its slide is out of reach. */
  async #openPyramid() {
    const scene = this.#scene;
    const { openPyramid } = scene;
    if (!openPyramid) return;
    scene.openPyramid = null;
    scene.pyramid = await reporting("tiles", openPyramid());
    this.redraw();
  }

  #scaleFor(box) {
    return 0.98 * Math.min(this.size[0] / box[2], this.size[1] / box[3]);
  }

  #finestMpp() {
    const { picture, pyramid } = this.#scene;
    return pyramid?.mpp ?? picture.box[2] / picture.bitmap.width;
  }

  #moveBy(step) {
    this.#fitted = null;
    this.centre = this.centre.map((at, axis) => at + step[axis]);
    this.redraw();
    this.onMove();
  }

  #wheel(event) {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : event.ctrlKey ? 5 : 1); // a pinch comes with ctrlKey
    this.zoom(2 ** (-pixels / 250), [event.offsetX, event.offsetY]);
  }

  #drag(down) {
    if (down.button || !this.#home) return;
    const start = this.toWorld(down.offsetX, down.offsetY);
    const held = this.onGrab(start);
    let moved = false;
    this.canvas.setPointerCapture(down.pointerId);
    this.canvas.onpointermove = (event) => {
      moved ||= Math.hypot(event.offsetX - down.offsetX, event.offsetY - down.offsetY) > CLICK_PX;
      const step = this.toWorld(event.offsetX, event.offsetY).map((now, axis) => now - start[axis]);
      if (moved && held) held.move(step);
      else if (moved) this.#moveBy(step.map((length) => -length));
    };
    this.canvas.onpointerup = this.canvas.onpointercancel = (event) => {
      this.canvas.onpointermove = this.canvas.onpointerup = this.canvas.onpointercancel = null;
      if (moved) held?.drop();
      else if (event.type === "pointerup") this.onClick(start);
    };
  }
}
