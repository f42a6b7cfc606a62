// The Markers view: each core's cells and scores, the thresholds that grade them, and a reviewer's own score.

import { get, remembering } from "./api.js";
import { CommentField } from "./core-comment.js";
import { button, el, fill, select, swatch } from "./dom.js";
import { enlargement, enlargementPx } from "./enlargement.js";
import { reporting } from "./faults.js";
import { Filters } from "./filters.js";
import { stepKeys } from "./keys.js";
import { List } from "./list.js";
import { DISPUTED, EXCLUDED, MarkerBook, NO_ANSWER, OVERRULED } from "./marker-book.js";
import { drawCells, GRADE_COLOURS, GRADE_NAMES, gradeOf } from "./marker-cells.js";
import { batchSummary, describeScore, hasScore, scoreFacts } from "./marker-facts.js";
import { ScoreField } from "./marker-form.js";
import { Thresholds } from "./marker-thresholds.js";
import { passing } from "./notices.js";
import { openPyramid } from "./pyramid.js";
import { Sight } from "./sight.js";
import { Viewer } from "./viewer.js";

const AHEAD = 2;
const ORDERS = [["0", "By position"], ["-1", "Highest first"], ["1", "Lowest first"]];
const cellsOf = remembering(4 * AHEAD, (id) => get("cells", { id }));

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
    ["State", "Any state", statesOf, () => Object.keys(states)],
  ];
  return new Filters(book.cores, kinds, changed);
}

class MarkersView {
  queue = null;
  current = null;
  cells = null; // of the current core, once they have come
  showsCells = true;
  sight = new Sight();

  constructor(book) {
    this.book = Object.assign(book, { onChange: () => this.render(), onUndo: (marker, core) => this.showUndone(marker, core) });
    this.filters = markerFilters(book, () => this.filter());
    this.order = select("Order", ORDERS, () => this.filter());
    this.filters.root.append(this.order);
    this.list = new List("Cores", (core) => describeScore(book, core), (core) => this.go(core));
    this.viewer = Object.assign(new Viewer("The core and its cells"), { overlay: (context) => this.drawOverlay(context) });
    this.thresholds = new Thresholds(book);
    this.fields = ScoreField.both(book);
    this.comment = new CommentField(book, () => this.render());
    this.summary = el("div.progress");
    this.legend = el("div.toolbar");
    this.buttons = el("span");
    this.facts = el("div.facts");
    const overruling = el("div.toolbar.overruling", {}, el("span", {}, this.fields.map(({ root }) => root)), this.buttons);
    this.root = el(
      "div.columns",
      {},
      el("aside", {}, this.filters.root, this.summary, this.list.root),
      el("section.stage", {}, this.viewer.root, this.legend, overruling),
      el("aside.details", {}, this.facts, this.comment.root, this.thresholds.root),
    );
  }

  get keys() {
    const [hScore, positive] = this.fields;
    return [
      { on: ["h"], label: "H", does: "Give an H-score of your own. Enter saves it", action: () => this.type(hScore) },
      { on: ["p"], label: "P", does: "Give a positive share of your own", action: () => this.type(positive) },
      { on: ["x"], label: "X", does: "Exclude the core, or take that back", action: () => this.toggleExcluded() },
      { on: ["m"], label: "M", does: "Go back to the machine's score", action: () => this.withdraw() },
      { on: ["c"], label: "C", does: "Write a comment. Enter saves it", action: () => this.comment.root.focus() },
      { on: ["u"], label: "U", does: "Undo", action: () => this.undo() },
      { on: ["o"], label: "O", does: "Hide or show the cells' outlines", action: () => this.toggleCells() },
      ...stepKeys("core", (by) => this.step(by)),
      ...this.viewer.keys,
    ];
  }

  shown() {
    this.book.catchUp(); // the Cores view may have changed a class
    if (this.queue) this.go(this.current);
    else this.filter();
  }

  /** The list then stays as it is, so that no answer or slider moves the cores around. */
  filter() {
    const direction = Number(this.order.value);
    const rank = (core) => direction * (this.book.final(core).h_score ?? direction * Number.MAX_SAFE_INTEGER);
    this.queue = this.filters.queue();
    if (direction) this.queue.sort((a, b) => rank(a) - rank(b));
    this.go(this.queue[0] ?? null);
  }

  step(by) {
    const position = this.queue.indexOf(this.current) + by;
    this.go(this.queue[Math.max(0, Math.min(this.queue.length - 1, position))] ?? null);
  }

  go(core) {
    this.saveTyped();
    this.current = core;
    this.enlarge(core);
    this.render();
  }

  async enlarge(core) {
    this.sight.clear();
    this.cells = null;
    delete this.viewer.canvas.dataset.core;
    const px = enlargementPx(this.viewer);
    const both = core && Promise.all([enlargement(core.core_id, px), reporting("cells", cellsOf(core.core_id))]);
    const loaded = await this.viewer.loading(both);
    if (!loaded) return;
    const [picture, cells = null] = loaded;
    this.cells = cells;
    this.viewer.show({ picture, openPyramid: () => openPyramid(core.slide_id) });
    this.sight.add(core);
    this.viewer.canvas.dataset.core = core.core_id;
    this.render();
    const next = this.queue.indexOf(core) + 1;
    for (const { core_id } of this.queue.slice(next, next + AHEAD)) {
      enlargement(core_id, px);
      cellsOf(core_id);
    }
  }

  drawOverlay(context) {
    if (this.showsCells && this.cells) drawCells(context, this.viewer, this.cells, this.thresholds.levels(this.current.marker));
  }

  toggleCells() {
    this.showsCells = !this.showsCells;
    this.render();
  }

  saveTyped() {
    for (const field of [...this.fields, this.comment]) field.save();
  }

  type(field) {
    if (this.current && this.sight.allows(this.current, "core")) field.focus();
  }

  toggleExcluded() {
    const core = this.current;
    if (!core || !this.sight.allows(core, "core")) return;
    this.saveTyped();
    if (this.book.mine(core).excluded) this.book.answer(`including ${core.core_id} again`, core, { excluded: false });
    else this.book.answer(`excluding ${core.core_id}`, core, { excluded: true });
  }

  withdraw() {
    const core = this.current;
    this.saveTyped();
    if (!this.hasRuled(core)) return passing("You have neither overruled nor excluded this core.");
    const { comment, ...nothing } = NO_ANSWER;
    this.book.answer(`going back to the machine's score of ${core.core_id}`, core, nothing);
  }

  hasRuled(core) {
    return Boolean(core) && (this.book.mine(core).excluded || hasScore(this.book.mine(core)));
  }

  undo() {
    this.saveTyped();
    this.book.history.undo();
  }

  showUndone(marker, core) {
    const shown = core ?? (this.current?.marker === marker ? this.current : marker.cores[0]);
    if (shown === this.current) this.render();
    else this.go(shown);
  }

  render() {
    const { book, queue, current } = this;
    if (!queue) return;
    fill(this.summary, batchSummary(book, queue));
    this.summary.dataset.thresholds = current?.marker.scores?.thresholds ?? "";
    this.list.show(queue, current);
    fill(this.facts, current ? scoreFacts(book, current) : el("p.quiet", {}, "No core matches the filters."));
    for (const field of [...this.fields, this.comment]) field.show(current);
    this.thresholds.show(current?.marker, this.cells);
    this.renderLegend();
    fill(
      this.buttons,
      button("X", "Exclude", () => this.toggleExcluded(), { "aria-pressed": Boolean(current) && book.mine(current).excluded }),
      button("M", "Machine's", () => this.withdraw(), { disabled: !this.hasRuled(current), title: "Go back to the machine's score" }),
      button("U", "Undo", () => this.undo()),
    );
    this.viewer.redraw();
  }

  /** Each grade's colour, and how many of the core's cells have it. */
  renderLegend() {
    const numbers = GRADE_NAMES.map(() => 0);
    const levels = this.cells && this.thresholds.levels(this.current.marker);
    this.cells?.counts.forEach((number, level) => (numbers[gradeOf(level, levels)] += number));
    const entry = (name, grade) => el("span", {}, swatch(GRADE_COLOURS[grade]), el("b", {}, name), ` ${numbers[grade].toLocaleString("en")}`);
    fill(
      this.legend,
      el("div.legend", {}, this.cells && [el("span.quiet", {}, "Cells by grade"), GRADE_NAMES.map(entry)]),
      button("O", this.showsCells ? "Hide cells" : "Show cells", () => this.toggleCells()),
    );
  }
}
