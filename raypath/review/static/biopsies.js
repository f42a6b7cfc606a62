// The Biopsies view: a whole slide with the model's heatmap and regions, and its annotations.

import { get, picture } from "./api.js";
import { button, count, el, facts, fill, swatch } from "./dom.js";
import { List, stepKeys } from "./list.js";
import { report } from "./notices.js";
import { openPyramid } from "./pyramid.js";
import { drawLabel, strokeWithHalo, Viewer } from "./viewer.js";

const [HEAT, OUTLINE] = [[240, 228, 66], "#00468c"]; // both stand out on H&E
const CONTEXT_UM = 120;

export async function biopsiesView(run) {
  return new BiopsiesView(await get("biopsies"), new Map(run.classes));
}

class BiopsiesView {
  slide = null;
  layers = { heatmap: true, regions: true, annotations: true };
  tinted = el("canvas");
  asking = false;

  constructor(listing, colours) {
    Object.assign(this, { listing, colours, bar: el("div.toolbar"), facts: el("div.facts"), readout: el("output") });
    this.list = new List("Slides", describeSlide, (slide) => this.open(slide));
    this.viewer = Object.assign(new Viewer("The slide"), { overlay: (context) => this.draw(context) });
    this.slider = el("input", { type: "range", min: 0.01, max: 1, step: 0.01, "aria-label": "Cut-off" });
    this.slider.oninput = () => this.setCutoff(this.slider.valueAsNumber);
    const reset = button("", "Reset", () => this.setCutoff(this.slide.cutoff), { title: "The model's own cut-off" });
    const cutoff = listing.target && el("div.cutoff", {}, "Cut-off", this.slider, this.readout, reset);
    const stage = el("section.stage", {}, this.viewer.root, this.bar);
    this.root = el(
      "div.columns",
      {},
      el("aside", {}, this.list.root),
      stage,
      el("aside.details", {}, cutoff, this.facts),
    );
    const nudge = (key) =>
      this.setCutoff(Math.min(1, Math.max(0.01, Math.round(100 * this.cutoff + (key === "[" ? -5 : 5)) / 100)));
    const layer = (key) => this.toggle(Object.keys(this.layers).find((name) => name[0] === key));
    this.keys = [
      {
        on: ["n", " "],
        label: "N",
        does: "Next region, and on to the next slide that has one",
        action: () => this.next(),
      },
      { on: ["p"], label: "P", does: "Previous region", action: () => this.visit(this.index - 1) },
      { on: ["[", "]"], label: "[ ]", does: "Lower or raise the cut-off", action: nudge, repeats: true },
      { on: ["h", "r", "a"], label: "H R A", does: "Hide or show the heatmap, regions and annotations", action: layer },
      ...stepKeys("slide", (by) => this.open(listing.slides[listing.slides.indexOf(this.slide) + by])),
      ...this.viewer.keys,
    ];
  }

  /** The model's regions, and then the annotations: of the target, if there is a model. */
  get stops() {
    const { target } = this.listing;
    return [
      ...(this.regions?.outlines ?? []),
      ...(this.annotations ?? []).filter(({ name }) => !target || name === target),
    ];
  }

  shown() {
    if (!this.slide) this.open(this.listing.slides[0]);
  }

  async open(slide) {
    if (!slide) return;
    Object.assign(this, { slide, cutoff: slide.cutoff, heat: null, regions: null, annotations: undefined, index: -1 });
    this.viewer.show({});
    this.render();
    const query = { slide: slide.slide_id };
    const parts = {
      pyramid: openPyramid(slide.slide_id),
      annotations: get("annotations", query),
      ...(this.listing.target && {
        heat: picture("heat", query),
        regions: get("regions", { ...query, cutoff: slide.cutoff }),
      }),
    };
    const take = async ([name, promise]) => {
      const value = await promise;
      if (slide !== this.slide || (name === "regions" && this.cutoff !== slide.cutoff)) return;
      this[name] = value;
      if (name === "pyramid") this.viewer.show({ pyramid: value });
      if (name === "heat") this.tint();
      this.render();
    };
    await Promise.all(Object.entries(parts).map((part) => take(part).catch(report)));
  }

  /** The heatmap follows the slider at once. Regions come from the server, one request at a time. */
  async setCutoff(cutoff) {
    if (!this.listing.target) return;
    this.cutoff = cutoff;
    this.tint();
    this.render();
    if (this.asking) return;
    const slide = this.slide;
    this.asking = true;
    const regions = await get("regions", { slide: slide.slide_id, cutoff }).catch(report);
    this.asking = false;
    if (slide !== this.slide || cutoff !== this.cutoff) return this.setCutoff(this.cutoff);
    Object.assign(this, { regions, index: -1 });
    this.render();
  }

  tint() {
    if (!this.heat) return;
    const { width, height } = this.heat.bitmap;
    const context = Object.assign(this.tinted, { width, height }).getContext("2d", { willReadFrequently: true });
    context.drawImage(this.heat.bitmap, 0, 0);
    const image = context.getImageData(0, 0, width, height);
    const least = Math.max(1, Math.floor(255 * this.cutoff));
    const colours = Array.from({ length: 256 }, (_, value) => [...HEAT, value < least ? 0 : 30 + value / 4]);
    const [table, pixels] = [
      new Uint32Array(Uint8Array.from(colours.flat()).buffer),
      new Uint32Array(image.data.buffer),
    ];
    for (let at = 0; at < pixels.length; at++) pixels[at] = table[image.data[4 * at]];
    context.putImageData(image, 0, 0);
  }

  toggle(name) {
    this.layers[name] = !this.layers[name];
    this.render();
  }

  async next() {
    const { slides } = this.listing;
    while (this.index + 1 >= this.stops.length && this.slide !== slides.at(-1)) {
      const following = slides[slides.indexOf(this.slide) + 1];
      await this.open(following);
      if (following !== this.slide) return;
    }
    this.visit(this.index + 1);
  }

  visit(index) {
    if (!this.stops[index]) return;
    const [left, top, width, height] = this.stops[index].box;
    const margin = Math.max(CONTEXT_UM, 0.15 * Math.max(width, height));
    this.index = index;
    this.viewer.fit([left - margin, top - margin, width + 2 * margin, height + 2 * margin]);
    this.render();
    this.facts.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  }

  draw(context) {
    const { viewer, layers } = this;
    context.imageSmoothingEnabled = false;
    if (this.heat && layers.heatmap) viewer.drawImage(context, this.tinted, this.heat.box);
    const [current, names] = [this.stops[this.index], []];
    const outline = (shape, colour, dashes) => {
      const [x, y, width, height] = viewer.rectangle(shape.box);
      if (x > viewer.size[0] || y > viewer.size[1] || x + width < 0 || y + height < 0) return;
      context.beginPath();
      for (const ring of shape.rings) {
        for (let at = 0; at < ring.length; at += 2)
          context[at ? "lineTo" : "moveTo"](...viewer.toScreen(ring[at], ring[at + 1]));
      }
      strokeWithHalo(context, colour, shape === current ? 3 : 2, dashes);
      if (shape.name && width > 6 * shape.name.length) names.push([shape.name, x + width / 2, y - 9]);
    };
    if (layers.annotations)
      this.annotations?.forEach((shape) => outline(shape, this.colourOf(shape), this.listing.target ? [8, 4] : []));
    if (layers.regions) this.regions?.outlines.forEach((shape) => outline(shape, OUTLINE, []));
    for (const name of names) drawLabel(context, ...name);
  }

  colourOf(shape) {
    return shape.name ? (this.colours.get(shape.name) ?? "#59636e") : OUTLINE;
  }

  render() {
    const { slide, regions, annotations, listing } = this;
    this.list.show(listing.slides, slide);
    this.viewer.redraw();
    [this.slider.value, this.readout.value] = [this.cutoff, Number(this.cutoff?.toFixed(4))];
    const toggles = Object.entries(this.layers).filter(([name]) => listing.target || name === "annotations");
    fill(
      this.bar,
      el(
        "span",
        {},
        toggles.map(([name, on]) =>
          button(name[0].toUpperCase(), name, () => this.toggle(name), { "aria-pressed": on }),
        ),
      ),
      el(
        "span",
        {},
        button("P", "Previous", () => this.visit(this.index - 1), { repeats: true }),
        button("N", "Next region", () => this.next(), { className: "primary", repeats: true }),
      ),
    );
    const names = [...new Set(annotations?.map(({ name }) => name))];
    fill(
      this.facts,
      el("h2", {}, slide.slide_id),
      slide.reason &&
        el(
          "p.flags",
          {},
          slide.reason.split("; ").map((reason) => el("span", {}, reason)),
        ),
      facts([
        ["Patient", slide.patient_id],
        [
          "Score",
          listing.target &&
            `${slide.score.toFixed(3)}, ${slide.positive ? "positive" : "negative"} at ${Number(slide.cutoff.toFixed(4))}`,
        ],
        [listing.target, regions && `${count(regions.count, "region")}, ${regions.area_mm2.toFixed(3)} mm²`],
        ["Annotations", annotations === null ? "none given" : annotations && String(annotations.length)],
      ]),
      el(
        "p.legend",
        {},
        listing.target && el("span", {}, swatch(OUTLINE), "model"),
        names.map((name) => el("span", {}, swatch(this.colourOf({ name })), name)),
      ),
      listing.target && names.length > 0 && el("p.quiet", {}, "Annotations are dashed."),
      el(
        "ul.rows.stops",
        {},
        this.stops.slice(0, Math.max(100, this.index + 10)).map((stop, index) => this.describeStop(stop, index)),
      ),
    );
  }

  describeStop(stop, index) {
    const small = !stop.name && stop.area_mm2 <= this.listing.min_area_mm2;
    const what = stop.name
      ? `${this.listing.target ? "annotated " : ""}${stop.name}`
      : `peak ${stop.peak.toFixed(2)}${small ? ", under the size filter" : ""}`;
    const properties = { "aria-current": index === this.index, onclick: () => this.visit(index) };
    return el(
      "li",
      properties,
      el("span", {}, swatch(this.colourOf(stop)), what),
      el("small", {}, `${stop.area_mm2.toFixed(4)} mm²`),
    );
  }
}

function describeSlide({ slide_id, score, positive, needs_review, reason, patient_id }) {
  const detail =
    score === null
      ? patient_id
      : [positive ? "positive" : "negative", score.toFixed(2), reason].filter(Boolean).join(" · ");
  const mark = el(
    needs_review ? "i.dot.flag" : positive ? "i.dot.positive" : "i.dot",
    {},
    needs_review ? "!" : positive && "+",
  );
  return { title: slide_id, detail, mark: score !== null && mark };
}
