// The Markers view: each core's cells and scores, the thresholds that grade them, and a reviewer's own score.

import { get, remembering } from "./api.js";
import { CommentField } from "./core-comment.js";
import { button, el, fill, select, swatch } from "./dom.js";
import { enlargementPx } from "./enlargement.js";
import { reporting } from "./faults.js";
import { choicesAmong, Filters } from "./filters.js";
import { stepKeys } from "./keys.js";
import { List } from "./list.js";
import { DISPUTED, EXCLUDED, MarkerBook, NO_ANSWER, OVERRULED } from "./marker-book.js";
import { drawCells, GRADE_COLOURS, GRADE_NAMES, gradeOf } from "./marker-cells.js";
import { batchSummary, describeScore, describeSection, hasScore, scoreFacts } from "./marker-facts.js";
import { ScoreField } from "./marker-form.js";
import { Thresholds } from "./marker-thresholds.js";
import { passing } from "./notices.js";
import { Sections } from "./sections.js";

const CELLS_KEPT = 32; // cores: those of a few punches
const ORDERS = [["0", "By position"], ["-1", "Highest first"], ["1", "Lowest first"]];
const cellsOf = remembering(CELLS_KEPT, (id) => get("cells", { id }));

export async function markersView() {
  return new MarkersView(await MarkerBook.open());
}

function markerFilters(book, changed) {
  const states = {
    scored: (core) => hasScore(book.final(core)),
    unscored: (core) => !core.ruling && core.unscored,
    reviewed: (core) => book.answers(core).length > 0,
    "not reviewed": (core) => !book.answers(core).length,
    overruled: (core) => core.ruling?.source === OVERRULED,
    excluded: (core) => core.ruling?.source === EXCLUDED,
    disputed: (core) => core.ruling?.source === DISPUTED,
  };
  const statesOf = (core) => Object.keys(states).filter((name) => states[name](core));
  const markers = book.markers.length > 1 ? book.markers.map(({ name }) => name) : [];
  const kinds = [
    ["Marker", "All markers", (core) => [core.marker.name], () => markers],
    ["Slide", "All slides", (core) => [core.slide_id]],
    ["Class", "All classes", (core) => [core.tissue[0]], () => choicesAmong(book.cores, (core) => [core.tissue[0]])],
    ["State", "Any state", statesOf, () => Object.keys(states)],
  ];
  return new Filters(book.cores, kinds, changed);
}

class MarkersView {
  queue = null;
  current = null; // a section that was clicked may be a core that is not in the queue
  position = 0;
  showsCells = true;
  wantsSections = true;
  #cells = new WeakMap(); // by the viewer that shows them, once they have come
  #viewers = new WeakMap(); // by core

  constructor(book) {
    this.book = Object.assign(book, { onChange: () => this.render(), onUndo: (marker, core) => this.showUndone(marker, core) });
    this.filters = markerFilters(book, () => this.filter());
    this.order = select("Order", ORDERS, () => this.filter());
    this.filters.root.append(this.order);
    this.list = new List("Cores", (core) => describeScore(book, core), (core) => this.go(core));
    const shown = { sections: (core) => (this.wantsSections ? book.punches.sections(core) : [core]), turn: (core) => book.punches.turn(core) };
    this.sections = new Sections(shown, (core) => describeSection(book, core), (core) => this.choose(core));
    this.sections.root.hidden = false; // so that its size is known before the first picture
    this.sections.onPane = (core, viewer) => this.overlay(core, viewer);
    this.thresholds = new Thresholds(book);
    this.fields = ScoreField.both(book);
    this.comment = new CommentField(book, () => this.render());
    this.summary = el("div.progress");
    this.legend = el("div.toolbar");
    this.buttons = el("span");
    this.facts = el("div.facts");
    const overruling = el("div.toolbar.overruling", {}, el("span", {}, el("span.quiet", {}, "Overrule"), this.fields.map(({ root }) => root)), this.buttons);
    this.root = el(
      "div.columns.markers",
      {},
      el("aside", {}, this.filters.root, this.summary, this.list.root),
      el("section.stage", {}, this.sections.root, this.legend, overruling),
      el("aside.details", {}, this.facts, this.comment.root, this.thresholds.root),
    );
  }

  /** Those of the current core, once they have come. */
  get cells() {
    return this.#cells.get(this.#viewers.get(this.current)) ?? null;
  }

  get keys() {
    const [hScore, positive] = this.fields;
    return [
      { on: ["h"], label: "H", does: "Give an H-score of your own. Enter saves it", action: () => this.type(hScore) },
      { on: ["p"], label: "P", does: "Give a positive share of your own", action: () => this.type(positive) },
      { on: ["x"], label: "X", does: "Exclude the core, or take that back", action: () => this.toggleExcluded() },
      { on: ["m"], label: "M", does: "Go back to the measured score", action: () => this.withdraw() },
      { on: ["c"], label: "C", does: "Write a comment. Enter saves it", action: () => this.comment.root.focus() },
      { on: ["u"], label: "U", does: "Undo", action: () => this.undo() },
      { on: ["o"], label: "O", does: "Hide or show the cells' outlines", action: () => this.toggleCells() },
      ...stepKeys("core", (by) => this.step(by)),
      { on: ["s"], label: "S", does: "Switch between one section and all", action: () => this.toggleSections() },
      ...this.sections.keys,
    ];
  }

  shown() {
    this.book.catchUp().then(() => this.filters.renew() && this.filter()); // the Cores view may have changed a class
    if (this.queue) this.go(this.current);
    else this.filter();
  }

  /** The list then stays as it is, so that no answer or slider moves the cores around. */
  filter() {
    const direction = Number(this.order.value);
    const rank = (core) => direction * (this.book.final(core).h_score ?? direction * Number.MAX_SAFE_INTEGER);
    this.filters.renew();
    this.queue = this.filters.queue();
    if (direction) this.queue.sort((a, b) => rank(a) - rank(b));
    this.go(this.queue[0] ?? null);
  }

  step(by) {
    this.go(this.queue[Math.max(0, Math.min(this.queue.length - 1, this.position + by))] ?? null);
  }

  go(core) {
    this.saveTyped();
    this.current = core;
    const index = this.queue.indexOf(core);
    if (index >= 0) this.position = index;
    this.sections.currentPx = enlargementPx(this.sections);
    this.render();
    const next = this.queue[this.position + 1];
    if (next) this.sections.prefetch(next);
  }

  choose(section) {
    if (section.marker) this.go(section);
    else passing("An H&E has no score. Give it a class under Cores.");
  }

  async overlay(core, viewer) {
    if (!core.marker) return;
    this.#viewers.set(core, viewer);
    const cells = await reporting("cells", cellsOf(core.core_id));
    if (!cells) return;
    this.#cells.set(viewer, cells);
    viewer.overlay = (context) => this.showsCells && drawCells(context, viewer, cells, this.thresholds.levels(core.marker));
    viewer.canvas.dataset.cells = cells.levels.length;
    this.render();
  }

  toggleSections() {
    this.wantsSections = !this.wantsSections;
    this.render();
  }

  toggleCells() {
    this.showsCells = !this.showsCells;
    this.render();
  }

  saveTyped() {
    for (const field of [...this.fields, this.comment]) field.save();
  }

  type(field) {
    if (this.current && this.sections.sight.allows(this.current, "core")) field.focus();
  }

  toggleExcluded() {
    const core = this.current;
    if (!core || !this.sections.sight.allows(core, "core")) return;
    this.saveTyped();
    if (this.book.mine(core).excluded) this.book.answer(`including ${core.core_id} again`, core, { excluded: false });
    else this.book.answer(`excluding ${core.core_id}`, core, { excluded: true });
  }

  withdraw() {
    const core = this.current;
    this.saveTyped();
    if (!this.hasRuled(core)) return passing("You have neither overruled nor excluded this core.");
    const { comment, ...nothing } = NO_ANSWER;
    this.book.answer(`going back to the measured score of ${core.core_id}`, core, nothing);
  }

  hasRuled(core) {
    return Boolean(core) && (this.book.mine(core).excluded || hasScore(this.book.mine(core)));
  }

  undo() {
    this.saveTyped();
    this.book.history.undo();
  }

  showUndone(marker, core) {
    const onScreen = [this.current, ...this.book.cores].find((other) => other?.marker === marker);
    this.go(core ?? onScreen ?? this.current);
  }

  render() {
    const { book, queue, current } = this;
    if (!queue) return;
    fill(this.summary, batchSummary(book, queue));
    this.summary.dataset.thresholds = current?.marker.scores?.thresholds ?? "";
    this.list.show(queue, current);
    this.sections.show(current);
    fill(this.facts, current ? scoreFacts(book, current) : el("p.quiet", {}, "No core matches the filters."));
    for (const field of [...this.fields, this.comment]) field.show(current);
    this.thresholds.show(current?.marker, this.cells);
    this.renderLegend();
    fill(
      this.buttons,
      button("X", "Exclude", () => this.toggleExcluded(), { "aria-pressed": Boolean(current) && book.mine(current).excluded }),
      button("M", "Measured", () => this.withdraw(), { disabled: !this.hasRuled(current), title: "Go back to the measured score" }),
      button("U", "Undo", () => this.undo()),
    );
    for (const viewer of this.sections.viewers) viewer.redraw();
  }

  /** Each grade's colour, and how many of the core's cells have it. */
  renderLegend() {
    const hasSections = Boolean(this.current) && this.book.punches.sections(this.current).length > 1;
    const numbers = GRADE_NAMES.map(() => 0);
    const levels = this.cells && this.thresholds.levels(this.current.marker);
    this.cells?.counts.forEach((number, level) => (numbers[gradeOf(level, levels)] += number));
    const entry = (name, grade) => el("span", {}, swatch(GRADE_COLOURS[grade]), name, " ", el("span.quiet", {}, `(${numbers[grade].toLocaleString("en")})`));
    fill(
      this.legend,
      el("div.legend", {}, this.cells && [el("span.quiet", {}, "Cells"), GRADE_NAMES.map(entry)]),
      el(
        "span",
        {},
        button("O", this.showsCells ? "Hide cells" : "Show cells", () => this.toggleCells()),
        hasSections && button("S", this.wantsSections ? "Single" : "Sections", () => this.toggleSections()),
      ),
    );
  }
}
