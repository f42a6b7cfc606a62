// The Grids view: add, move and remove cores on the overview, choose how the map lies, and apply that.

import { get, picture } from "./api.js";
import { button, el, fill } from "./dom.js";
import { reporting } from "./faults.js";
import { GridBook } from "./grid-book.js";
import { drawCore } from "./grid-drawing.js";
import { applyButton, describeSlide, GridPanel, tally } from "./grid-panel.js";
import { stepKeys } from "./keys.js";
import { List } from "./list.js";
import { recall, remember } from "./memory.js";
import { passing } from "./notices.js";
import { openPyramid } from "./pyramid.js";
import { Viewer } from "./viewer.js";

export async function gridsView() {
  return new GridsView(new GridBook(await get("grids")));
}

class GridsView {
  slide = null;
  pyramid = null; // null until the slide and its cores show
  selection = null; // the {x, y} of the selected core
  dragged = null; // {core, to}
  adding = false;
  previewed = null; // the number of the placement whose picture shows

  constructor(book) {
    this.book = Object.assign(book, { onChange: () => this.refresh(), onUndo: (slide) => this.showUndone(slide) });
    this.list = new List("Slides", describeSlide, (slide) => this.open(slide));
    this.viewer = Object.assign(new Viewer("The slide and its cores"), {
      overlay: (context) => this.draw(context),
      onClick: (point) => this.click(point),
      onGrab: (point) => this.grab(point),
    });
    this.panel = new GridPanel(book, (number) => this.preview(number));
    this.tally = el("div.progress");
    this.bar = el("div.toolbar");
    this.next = el("div.stack");
    this.root = el(
      "div.columns",
      {},
      el("aside", {}, this.tally, this.list.root),
      el("section.stage", {}, this.viewer.root, this.bar),
      el("aside.details", {}, this.panel.root, this.next),
    );
    const step = (by) => this.open(book.slides[book.slides.indexOf(this.slide) + by]);
    this.keys = [
      { on: ["a"], label: "A", does: "Add a core at the next click. To move one, drag it", action: () => this.arm() },
      { on: ["Delete", "Backspace", "x"], label: "Del", does: "Remove the selected core", action: () => this.remove() },
      { on: ["c"], label: "C", does: "Make the selected core a control, or not", action: () => this.toggleControl() },
      { on: ["u"], label: "U", does: "Undo", action: () => book.history.undo() },
      { on: ["Escape"], label: "Esc", does: "Stop adding, or leave a placement", action: () => this.preview(null) },
      ...stepKeys("slide", step),
      ...this.viewer.keys,
    ];
  }

  /** The cores that can be clicked. */
  get cores() {
    const areDrawn = this.pyramid && this.previewed === null;
    return areDrawn ? this.book.cores(this.slide).filter((core) => core.status !== "missing") : [];
  }

  get selected() {
    return this.cores.find(({ x, y }) => x === this.selection?.x && y === this.selection.y);
  }

  shown() {
    const { slides } = this.book;
    this.open(slides.find((slide) => slide.slide_id === recall("grid")) ?? slides[0]);
  }

  async open(slide) {
    if (!slide) return;
    remember("grid", slide.slide_id);
    Object.assign(this, { slide, pyramid: null, selection: null, adding: false, previewed: null });
    delete this.viewer.canvas.dataset.slide;
    this.render();
    const [pyramid] = (await this.viewer.loading(Promise.all([openPyramid(slide.slide_id), this.book.load(slide)]))) ?? [];
    if (!pyramid) return;
    this.pyramid = pyramid;
    this.viewer.show({ pyramid });
    this.viewer.canvas.dataset.slide = slide.slide_id;
    this.render();
  }

  async refresh() {
    this.render();
    if (!this.pyramid || !this.slide.isStale) return;
    await reporting("picture", this.book.load(this.slide));
    this.render();
  }

  showUndone(slide) {
    this.selection = null;
    if (slide === this.slide) this.preview(null);
    else this.open(slide);
  }

  toMicrons({ x, y }) {
    return [x * this.pyramid.mppXY[0], y * this.pyramid.mppXY[1]];
  }

  toPixels(point) {
    const [x, y] = point.map((um, axis) => Math.round(um / this.pyramid.mppXY[axis]));
    return { x, y };
  }

  coreAt(point) {
    const away = (core) => Math.hypot(...this.toMicrons(core).map((um, axis) => um - point[axis]));
    const under = this.cores.filter((core) => away(core) < this.slide.grid.diameter_mm * 500);
    return under.sort((a, b) => away(a) - away(b))[0] ?? null;
  }

  arm() {
    const adding = !this.adding && Boolean(this.pyramid);
    this.preview(null);
    this.adding = adding;
    this.render();
  }

  click(point) {
    const adding = this.adding;
    this.adding = false;
    this.selection = adding ? this.toPixels(point) : this.coreAt(point);
    if (adding) this.book.add(this.slide, this.selection);
    this.render();
  }

  /** The core that is dragged becomes the selected one, so the next key is meant for it. */
  grab(point) {
    const slide = this.slide;
    const core = !this.adding && this.coreAt(point);
    if (!core) return null;
    const centre = this.toMicrons(core);
    const move = (step) => {
      this.selection = core;
      this.dragged = { core, to: centre.map((um, axis) => um + step[axis]) };
      this.viewer.redraw();
    };
    const drop = () => {
      const { to } = this.dragged;
      this.dragged = null;
      if (slide !== this.slide || !this.pyramid) return;
      this.selection = this.toPixels(to);
      this.book.move(slide, core, this.selection);
    };
    return { move, drop };
  }

  toggleControl() {
    if (this.requireSelected()) this.book.toggleControl(this.slide, this.selected);
  }

  remove() {
    if (this.requireSelected()) this.book.remove(this.slide, this.selected);
  }

  requireSelected() {
    if (!this.selected) passing(this.hint());
    return this.selected;
  }

  async preview(number) {
    const { slide, pyramid } = this;
    Object.assign(this, { previewed: pyramid ? number : null, adding: false });
    this.render();
    if (!pyramid) return;
    const query = { slide: slide.slide_id, number };
    const loaded = number !== null && (await reporting("placement", picture("candidate", query)));
    if (slide !== this.slide || number !== this.previewed) return;
    this.viewer.show(loaded ? { picture: { ...loaded, box: pyramid.box } } : { pyramid }, false);
  }

  draw(context) {
    if (!this.pyramid || this.previewed !== null) return;
    const { selected, dragged } = this;
    const radius = this.slide.grid.diameter_mm * 500 * this.viewer.scale;
    for (const core of this.book.cores(this.slide)) {
      const isDragged = core.x === dragged?.core.x && core.y === dragged.core.y;
      const centre = this.viewer.toScreen(...(isDragged ? dragged.to : this.toMicrons(core)));
      drawCore(context, core, centre, radius, core.x === selected?.x && core.y === selected.y);
    }
  }

  render() {
    const { book, slide, selected } = this;
    if (!slide) return;
    fill(this.tally, tally(book));
    this.list.show(book.slides, slide);
    this.viewer.root.classList.toggle("adding", this.adding);
    this.viewer.redraw();
    const control = selected?.status === "control" ? "No control" : "Control";
    const tools = [
      button("A", "Add", () => this.arm(), { "aria-pressed": this.adding, disabled: !this.pyramid }),
      button("Del", "Remove", () => this.remove(), { disabled: !selected }),
      button("C", control, () => this.toggleControl(), { disabled: !selected, repeats: true }),
      button("U", "Undo", () => book.history.undo(), { disabled: book.history.isEmpty }),
    ];
    fill(this.bar, el("span", {}, tools), el("span.quiet.hint", {}, this.hint()));
    this.panel.show(slide, this.previewed);
    fill(this.next, applyButton(book));
  }

  hint() {
    const { adding, selected } = this;
    if (this.previewed !== null) return "This is a placement. Esc goes back to the cores.";
    if (adding) return "Click the new core's centre.";
    if (!selected) return "Click a core to select it; drag to move it.";
    return [selected.name, selected.status === "control" ? "control" : selected.patient_id].filter(Boolean).join(" · ");
  }
}
