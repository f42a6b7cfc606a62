// The sliders of one marker's thresholds, over the histogram of its cells' DAB.

import { button, el, fill, surface, swatch } from "./dom.js";
import { GRADE_COLOURS, GRADE_NAMES, gradeOf } from "./marker-cells.js";

const LEAST_SPAN_OD = 1; // the sliders go further only where cells or thresholds do
const SHOWN_SHARE = 0.995; // of a marker's cells. The few darker ones would squeeze the rest into a corner
const BATCH_NOTE = "Cells by their DAB, in optical density. Bars: the whole batch. Line: this core.";

export class Thresholds {
  #marker = null;
  #cells = null;

  constructor(book) {
    this.book = book;
    this.heading = el("h3");
    this.canvas = el("canvas", { role: "img", "aria-label": "Histogram of the cells' DAB" });
    this.sliders = [0, 1, 2].map((index) => this.#slider(index));
    this.readouts = el("div.readouts");
    this.about = el("div.stack");
    const histogram = el("div.histogram", {}, el("div", {}, this.canvas), this.sliders);
    this.root = el("div.thresholds", {}, this.heading, el("small.quiet", {}, BATCH_NOTE), histogram, this.readouts, this.about);
    new ResizeObserver(() => this.#draw()).observe(histogram);
  }

  /** The thresholds on the sliders, as levels of DAB. */
  levels(marker) {
    return this.book.thresholds(marker).map((density) => Math.round(density * this.book.levelsPerOd));
  }

  /** `cells` are those of the core that shows, or null. */
  show(marker, cells) {
    this.root.hidden = !marker;
    if (!marker) return;
    const levels = this.levels(marker);
    const isAnother = marker !== this.#marker;
    [this.#marker, this.#cells] = [marker, cells];
    if (isAnother || levels[2] > this.span) this.span = this.#spanFor(marker, levels);
    const densities = this.book.thresholds(marker);
    this.sliders.forEach((slider, index) => Object.assign(slider, { max: this.span, value: levels[index], ariaValueText: densities[index] }));
    this.heading.textContent = `Thresholds of ${marker.name}`;
    const readout = (density, index) => el("span", {}, swatch(GRADE_COLOURS[index + 1]), `${GRADE_NAMES[index + 1]} ≥ ${density.toFixed(2)}`);
    fill(this.readouts, densities.map(readout));
    fill(this.about, this.#whose(marker));
    this.#draw();
  }

  #slider(index) {
    const slider = el("input", { type: "range", min: 0, step: 1, "aria-label": `Threshold of ${GRADE_NAMES[index + 1]}` });
    slider.style.setProperty("--grade", GRADE_COLOURS[index + 1]);
    const moved = () => this.#pushed(index, slider.valueAsNumber).map((level) => level / this.book.levelsPerOd);
    // Only the slider that is held can tell that it was let go: it may be back where it began, which is no `change`.
    const letGo = () => this.#marker.tried && this.book.chooseThresholds(this.#marker, this.#marker.tried);
    slider.oninput = () => this.book.tryThresholds(this.#marker, moved());
    slider.onchange = slider.onblur = letGo;
    slider.onpointerup = slider.onpointercancel = () => setTimeout(() => slider.blur());
    return slider;
  }

  /** The three levels with one moved. It stops at its neighbours, so that they always rise. */
  #pushed(index, level) {
    const levels = this.levels(this.#marker);
    const least = (levels[index - 1] ?? 0) + 1;
    const most = (levels[index + 1] ?? this.span + 1) - 1;
    return levels.with(index, Math.max(least, Math.min(most, level)));
  }

  /** The level at the right end of the sliders. */
  #spanFor({ cell_counts: counts }, levels) {
    let left = SHOWN_SHARE * counts.reduce((sum, number) => sum + number, 0);
    const darkest = counts.findIndex((number) => (left -= number) <= 0);
    const wanted = Math.max(LEAST_SPAN_OD * this.book.levelsPerOd, darkest, 1.25 * levels[2]);
    return Math.min(this.book.mostLevel, Math.ceil(wanted));
  }

  #whose(marker) {
    const { thresholds, reviewer, overruled = [] } = marker.choice.now;
    const choose = (label, chosen) => button("", label, () => this.book.chooseThresholds(marker, chosen));
    const source = thresholds ? `Set by ${reviewer}, for all reviewers.` : "These are the job's. A change counts for all reviewers.";
    const other = (earlier) =>
      el("div.beside", {}, el("small.warning", {}, `${earlier.reviewer} had chosen ${earlier.thresholds.join(", ")}`), choose("Use those", earlier.thresholds));
    return [
      el("div.beside", {}, el("small.quiet", {}, source), thresholds && choose("Back to the job's", null)),
      overruled.map(other),
      thresholds && this.book.markers.length === 1 && el("code", { title: "For a later run" }, `--set thresholds=${thresholds}`),
    ];
  }

  #draw() {
    const [context, width, height] = surface(this.canvas);
    if (!this.#marker || !width) return;
    const levels = this.levels(this.#marker);
    const step = width / this.span;
    // By the square root, or the peak of unstained cells would flatten all else.
    const heights = (counts) => {
      const roots = counts.slice(0, this.span + 1).map(Math.sqrt);
      const highest = Math.max(1, ...roots);
      return roots.map((root) => (height * root) / highest);
    };
    heights(this.#marker.cell_counts).forEach((bar, level) => {
      context.fillStyle = GRADE_COLOURS[gradeOf(level, levels)];
      context.fillRect(level * step, height - bar, step + 0.5, bar);
    });
    context.fillStyle = "#1d232a";
    for (const level of levels) context.fillRect(level * step - 0.5, 0, 1, height);
    if (!this.#cells?.levels.length) return;
    context.beginPath();
    heights(this.#cells.counts).forEach((bar, level) => context.lineTo((level + 0.5) * step, height - bar));
    Object.assign(context, { strokeStyle: "#1d232a99", lineWidth: 1 }).stroke();
  }
}
