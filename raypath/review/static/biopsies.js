// A whole slide with the model's heatmap, its regions at any cut-off, and its annotations. It takes no answers.

import { get, picture } from "./api.js";
import { biopsyFacts, colourOf, describeSlide } from "./biopsy-facts.js";
import { button, el, fill } from "./dom.js";
import { report, reporting } from "./faults.js";
import { Heatmap } from "./heatmap.js";
import { stepKeys } from "./keys.js";
import { List } from "./list.js";
import { recall, remember } from "./memory.js";
import { clear, passing } from "./notices.js";
import { trace, withContext } from "./outlines.js";
import { openPyramid } from "./pyramid.js";
import { Sight } from "./sight.js";
import { drawLabel, strokeWithHalo, Viewer } from "./viewer.js";

const WHOLE_SLIDE = -1; // the index before the first stop

export async function biopsiesView(run) {
  return new BiopsiesView(await get("biopsies"), run.classes.map(([name]) => name));
}

/** A stop is a region or an annotation that N goes to. */
class BiopsiesView {
  slide = null;
  index = WHOLE_SLIDE;
  chosenCutoff = null; // for every slide; null leaves each its model's own
  layers = { heatmap: true, regions: true, annotations: true };
  isLoading = false; // the slide or its regions, so that its stops are not yet known
  isWhole = false; // whether all of the slide could be loaded
  hasPicture = false;
  isAsking = false; // for the regions at another cut-off
  sight = new Sight(); // of the index that shows

  constructor(listing, classes) {
    Object.assign(this, { listing, classes, bar: el("div.toolbar"), facts: el("div.facts"), readout: el("output") });
    this.list = new List("Slides", describeSlide, (slide) => this.open(slide));
    this.viewer = Object.assign(new Viewer("The slide"), {
      overlay: (context) => this.draw(context),
      onSharp: () => this.markSeen(),
    });
    this.slider = el("input", { type: "range", min: 0.01, max: 1, step: 0.01, "aria-label": "Cut-off" });
    this.slider.oninput = () => this.setCutoff(this.slider.valueAsNumber);
    const reset = button("", "Reset", () => this.setCutoff(null), { title: "The model's own cut-off" });
    const cutoff = listing.target && el("div.cutoff", {}, "Cut-off", this.slider, this.readout, reset);
    this.root = el(
      "div.columns",
      {},
      el("aside", {}, this.list.root),
      el("section.stage", {}, this.viewer.root, this.bar),
      el("aside.details", {}, cutoff, this.facts),
    );
    const nudge = (key) => {
      const percent = Math.round(100 * this.cutoff + (key === "[" ? -5 : 5));
      this.setCutoff(Math.min(100, Math.max(1, percent)) / 100);
    };
    const layer = (key) => this.toggle(Object.keys(this.layers).find((name) => name[0] === key));
    this.keys = [
      { on: ["n", " "], label: "N", does: "Next region, and on to the next slide", action: () => this.next() },
      { on: ["p"], label: "P", does: "Previous region, and back to the previous slide", action: () => this.previous() },
      { on: ["[", "]"], label: "[ ]", does: "Lower or raise the cut-off", action: nudge, repeats: true },
      { on: ["h", "r", "a"], label: "H R A", does: "Hide or show the heatmap, regions and annotations", action: layer },
      ...stepKeys("slide", (by) => this.open(this.slideAfter(by))),
      ...this.viewer.keys,
    ];
  }

  get cutoff() {
    return this.chosenCutoff ?? this.slide.cutoff;
  }

  /** The model's regions, and then the annotations, less those of the model's other classes. */
  get stops() {
    const { target } = this.listing;
    const shown = this.slide.heatmap_class ?? target;
    const isStop = ({ name }) => !target || name === shown || !this.classes.includes(name);
    return [...(this.regions?.outlines ?? []), ...(this.annotations ?? []).filter(isStop)];
  }

  slideAfter(steps) {
    const { slides } = this.listing;
    return slides[slides.indexOf(this.slide) + steps];
  }

  async shown() {
    const { slide_id, index = WHOLE_SLIDE, cutoff = null } = recall("biopsies") ?? {};
    const slide = this.listing.slides.find((one) => one.slide_id === slide_id);
    this.chosenCutoff = cutoff;
    if ((await this.open(slide ?? this.listing.slides[0])) && slide) this.visit(index);
  }

  /** Resolves once all has come that will, to whether the slide is still the one that shows. */
  async open(slide) {
    if (!slide) return false;
    const opening = (this.opening = Symbol());
    Object.assign(this, { slide, heat: null, regions: null, annotations: undefined, isLoading: true, isWhole: true });
    this.goTo(WHOLE_SLIDE);
    const query = { slide: slide.slide_id };
    const take = async (name, work) => {
      clear(name);
      try {
        const value = await work;
        if (opening === this.opening) this[name] = value;
      } catch (error) {
        if (opening !== this.opening) return;
        this.isWhole = false;
        report(name, error);
      }
    };
    const showSlide = async () => {
      const pyramid = await this.viewer.loading(openPyramid(slide.slide_id));
      if (pyramid) this.viewer.show({ pyramid });
      return pyramid;
    };
    const { cutoff, listing } = this;
    const [pyramid] = await Promise.all([
      showSlide(),
      take("annotations", get("annotations", query)),
      listing.target && take("heat", picture("heat", query).then((loaded) => new Heatmap(loaded))),
      listing.target && take("regions", get("regions", { ...query, cutoff })),
    ]);
    if (opening !== this.opening) return false;
    this.heat?.tint(this.cutoff);
    this.isLoading = false;
    this.isWhole &&= Boolean(pyramid);
    this.hasPicture = Boolean(pyramid);
    this.goTo(WHOLE_SLIDE);
    if (cutoff !== this.cutoff) await this.findRegions();
    return opening === this.opening;
  }

  /** The heatmap follows the slider at once, and the regions when the server has found them. */
  setCutoff(cutoff) {
    if (!this.listing.target) return;
    this.chosenCutoff = cutoff;
    this.heat?.tint(this.cutoff);
    this.goTo(WHOLE_SLIDE);
    if (!this.isLoading) this.findRegions();
  }

  /** One request at a time, however fast the slider moves. */
  async findRegions() {
    if (this.isAsking) return;
    const { slide, cutoff } = this;
    this.isAsking = true;
    const regions = await reporting("regions", get("regions", { slide: slide.slide_id, cutoff }));
    this.isAsking = false;
    if (this.isLoading) return;
    if (slide !== this.slide || cutoff !== this.cutoff) return this.findRegions();
    this.regions = regions;
    this.goTo(WHOLE_SLIDE);
  }

  toggle(name) {
    this.layers[name] = !this.layers[name];
    this.render();
  }

  /** It passes only slides that are plainly negative: whole, unflagged and without a stop. */
  async next() {
    if (!this.sight.allows(this.index, this.index === WHOLE_SLIDE ? "slide" : "region")) return;
    if (this.stops[this.index + 1]) return this.visit(this.index + 1);
    while (this.slideAfter(1)) {
      if (!(await this.open(this.slideAfter(1)))) return;
      if (this.slide.needs_review || !this.isWhole) return;
      if (this.stops.length) return this.visit(0);
      if (this.slide.positive) return;
    }
    passing("This is the last slide, and no region is left.");
  }

  async previous() {
    if (this.index > 0) return this.visit(this.index - 1);
    if (this.index === WHOLE_SLIDE) return (await this.open(this.slideAfter(-1))) && this.visit(this.stops.length - 1);
    this.viewer.fit();
    this.goTo(WHOLE_SLIDE);
  }

  visit(index) {
    if (!this.stops[index]) return;
    this.viewer.fit(withContext(this.stops[index].box));
    this.goTo(index);
    this.facts.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  }

  goTo(index) {
    this.index = index;
    this.sight.clear();
    delete this.viewer.canvas.dataset.stop;
    if (!this.hasPicture) this.markSeen(); // there is only the message to see
    remember("biopsies", { slide_id: this.slide.slide_id, index, cutoff: this.chosenCutoff });
    this.render();
  }

  markSeen() {
    if (this.isLoading || this.isAsking) return;
    this.sight.add(this.index);
    this.viewer.canvas.dataset.stop = `${this.slide.slide_id} ${this.index + 1}`;
  }

  draw(context) {
    const { viewer, layers } = this;
    context.imageSmoothingEnabled = false;
    if (this.heat && layers.heatmap) viewer.drawImage(context, this.heat.canvas, this.heat.box);
    const [current, names] = [this.stops[this.index], []];
    const outline = (shape, dashes) => {
      const rectangle = trace(context, viewer, shape);
      if (!rectangle) return;
      const [x, y, width] = rectangle;
      strokeWithHalo(context, colourOf(shape), shape === current ? 3 : 2, dashes);
      if (shape.name && width > 6 * shape.name.length) names.push([shape.name, x + width / 2, y - 9]);
    };
    const dashes = this.listing.target ? [8, 4] : [];
    if (layers.annotations) this.annotations?.forEach((shape) => outline(shape, dashes));
    if (layers.regions) this.regions?.outlines.forEach((shape) => outline(shape, []));
    for (const name of names) drawLabel(context, ...name);
  }

  render() {
    const { listing, cutoff } = this;
    this.list.show(listing.slides, this.slide);
    this.viewer.redraw();
    if (listing.target) [this.slider.value, this.readout.value] = [cutoff, Number(cutoff.toFixed(4))];
    const layers = Object.entries(this.layers).filter(([name]) => listing.target || name === "annotations");
    const toggle = ([name, on]) => button(name[0].toUpperCase(), name, () => this.toggle(name), { "aria-pressed": on });
    const steps = [
      button("P", "Previous", () => this.previous(), { repeats: true }),
      button("N", "Next region", () => this.next(), { className: "primary", repeats: true }),
    ];
    fill(this.bar, el("span", {}, layers.map(toggle)), el("span", {}, steps));
    fill(this.facts, biopsyFacts(this));
  }
}
