// The Grids view: add, move and remove cores on the overview, and choose how the map lies.

import { get, picture, save } from "./api.js";
import { button, count, el, fill, select, swatch } from "./dom.js";
import { List, stepKeys } from "./list.js";
import { clear, report, unsaved } from "./notices.js";
import { openPyramid } from "./pyramid.js";
import { drawLabel, strokeWithHalo, Viewer } from "./viewer.js";

const LOOKS = { present: ["#009e73", []], control: ["#0072b2", [10, 5]], missing: ["#8c8c8c", [2, 5]] };

export async function gridsView() {
  return new GridsView(await get("grids"));
}

/** Cores and corrections are in level-0 pixels. A core's `detected` name is empty if a correction added it. */
class GridsView {
  slide = null;
  grid = null;
  selected = null;
  adding = false;
  previewed = null;
  history = [];

  constructor(listing) {
    const describe = ({ slide_id, status, corrections }) => ({
      title: slide_id,
      detail: [status === "ok" ? "ok" : "map unsettled", corrections && count(corrections, "correction")]
        .filter(Boolean)
        .join(" · "),
      mark: el(status === "ok" ? "i.dot" : "i.dot.flag", {}, status === "ok" ? "" : "!"),
    });
    this.listing = listing;
    this.list = new List("Slides", describe, (slide) => this.open(slide));
    this.viewer = Object.assign(new Viewer("The slide and its cores"), {
      overlay: (context) => this.drawCores(context),
      onClick: (point) => this.click(point),
      onGrab: (point) => this.grab(point),
    });
    [this.bar, this.facts] = [el("div.toolbar"), el("div.facts")];
    const stage = el("section.stage", {}, this.viewer.root, this.bar);
    this.root = el("div.columns", {}, el("aside", {}, this.list.root), stage, el("aside.details", {}, this.facts));
    const step = (by) => this.open(listing.slides[listing.slides.indexOf(this.slide) + by]);
    this.keys = [
      { on: ["a"], label: "A", does: "Add a core at the next click. To move one, drag it", action: () => this.arm() },
      { on: ["Delete", "Backspace", "x"], label: "Del", does: "Remove the selected core", action: () => this.remove() },
      {
        on: ["c"],
        label: "C",
        does: "Make the selected core a control, or a patient's",
        action: () => this.toggleControl(),
      },
      { on: ["u"], label: "U", does: "Undo", action: () => this.undo() },
      {
        on: ["Escape"],
        label: "Esc",
        does: "Stop adding, or leave a placement's picture",
        action: () => this.preview(null),
      },
      ...stepKeys("slide", step),
      ...this.viewer.keys,
    ];
  }

  shown() {
    if (!this.slide) this.open(this.listing.slides[0]);
  }

  async open(slide) {
    if (!slide) return;
    Object.assign(this, { slide, grid: null, selected: null, adding: false, previewed: null, history: [] });
    this.viewer.show({});
    this.render();
    try {
      const [pyramid, grid] = await Promise.all([openPyramid(slide.slide_id), get("grid", { slide: slide.slide_id })]);
      if (slide !== this.slide) return;
      Object.assign(this, { pyramid, grid });
      this.viewer.show({ pyramid });
      this.render();
    } catch (error) {
      report(error);
    }
  }

  toMicrons({ x, y }) {
    return [x * this.pyramid.mppXY[0], y * this.pyramid.mppXY[1]];
  }

  toCells(point) {
    const [x, y] = point.map((um, axis) => String(Math.round(um / this.pyramid.mppXY[axis])));
    return { x, y };
  }

  coreAt(point) {
    const away = (core) => Math.hypot(...this.toMicrons(core).map((um, axis) => um - point[axis]));
    const under =
      this.previewed === null ? this.grid.cores.filter((core) => away(core) < this.grid.diameter_mm * 500) : [];
    return under.filter((core) => core.status !== "missing").sort((a, b) => away(a) - away(b))[0] ?? null;
  }

  /** The rows that added or changed a core. */
  rowsOf(core) {
    const added = (row) => row.action === "add" && Number(row.x) === core.x && Number(row.y) === core.y;
    return this.grid.corrections.filter(core.detected ? (row) => row.core === core.detected : added);
  }

  arm() {
    const adding = !this.adding;
    this.preview(null);
    this.adding = adding;
    this.render();
  }

  click(point) {
    if (this.adding) this.edit([], [{ action: "add", ...this.toCells(point) }]);
    this.selected = this.adding ? null : this.coreAt(point);
    this.adding = false;
    this.render();
  }

  grab(point) {
    const core = !this.adding && this.coreAt(point);
    const move = (step) => {
      core.draggedTo = this.toMicrons(core).map((um, axis) => um + step[axis]);
      this.viewer.redraw();
    };
    return core && { move, drop: () => this.change(core, "move", this.toCells(core.draggedTo)) };
  }

  /** Set cells in the core's row for this action, or in the row that added it. */
  change(core, action, cells) {
    const old = this.rowsOf(core).filter((row) => row.action === action || !core.detected);
    this.edit(old, [{ ...(old[0] ?? { action, core: core.detected }), ...cells }]);
  }

  toggleControl() {
    if (this.selected)
      this.change(this.selected, "rename", { status: this.selected.status === "control" ? "present" : "control" });
  }

  remove() {
    const core = this.selected;
    if (core) this.edit(this.rowsOf(core), core.detected ? [{ action: "remove", core: core.detected }] : []);
  }

  place(row) {
    this.edit(
      [...this.grid.corrections, ...this.grid.lapsed].filter((old) => old.orientation),
      row ? [row] : [],
    );
  }

  undo() {
    if (this.history.length) this.edit(...this.history.pop(), false);
  }

  async edit(drop, put, undoable = true) {
    const slide = this.slide;
    try {
      const grid = await save("grid", { slide_id: slide.slide_id, drop, put });
      slide.corrections = grid.corrections.length + grid.lapsed.length;
      this.listing.waiting = true;
      clear("unsaved");
      if (slide !== this.slide) return;
      if (undoable) this.history.push([put, drop]);
      const selected = grid.cores.find((core) => core.name === this.selected?.name && core.status !== "missing");
      Object.assign(this, { grid, selected });
    } catch (error) {
      for (const core of this.grid?.cores ?? []) delete core.draggedTo;
      unsaved(`a correction of ${slide.slide_id}`, error);
    }
    this.render();
  }

  async preview(number) {
    if (!this.grid) return;
    const { slide, pyramid } = this;
    Object.assign(this, { previewed: number, adding: false });
    this.render();
    const loaded = number !== null && (await picture("candidate", { slide: slide.slide_id, number }).catch(report));
    if (slide !== this.slide || number !== this.previewed) return;
    this.viewer.show(loaded ? { picture: { ...loaded, box: pyramid.box } } : { pyramid }, false);
  }

  drawCores(context) {
    if (!this.grid || this.previewed !== null) return;
    const radius = this.grid.diameter_mm * 500 * this.viewer.scale;
    for (const core of this.grid.cores) {
      const [x, y] = this.viewer.toScreen(...(core.draggedTo ?? this.toMicrons(core)));
      const [colour, dashes] = LOOKS[core.status];
      context.beginPath();
      context.arc(x, y, radius, 0, 2 * Math.PI);
      strokeWithHalo(context, ...(core === this.selected ? ["#1d232a", 4] : [colour, 2]), dashes);
      const lines = [core.name, core.status === "control" ? "control" : core.patient_id].filter(Boolean);
      const top = y + (radius > 70 ? radius + 10 : -7 * (lines.length - 1)); // off the tissue, where there is room
      if (radius >= 17) lines.forEach((text, line) => drawLabel(context, text, x, top + 14 * line, 2.2 * radius));
    }
  }

  render() {
    const { grid, selected } = this;
    this.list.show(this.listing.slides, this.slide);
    this.viewer.root.classList.toggle("adding", this.adding);
    this.viewer.redraw();
    const tools = [
      button("A", "Add", () => this.arm(), { "aria-pressed": this.adding, disabled: !grid }),
      button("Del", "Remove", () => this.remove(), { disabled: !selected }),
      button("C", selected?.status === "control" ? "No control" : "Control", () => this.toggleControl(), {
        disabled: !selected,
      }),
      button("U", "Undo", () => this.undo(), { disabled: !this.history.length }),
    ];
    const hint = this.adding
      ? "Click the new core's centre."
      : (selected?.name ?? "Click a core to select it; drag to move it.");
    fill(this.bar, el("span", {}, tools), el("span.quiet", {}, hint));
    const parts = grid ? gridFacts(this) : el("p.quiet", {}, "Finding the cores…");
    fill(this.facts, el("h2", {}, this.slide.slide_id), parts);
  }
}

function gridFacts(view) {
  const { grid, listing } = view;
  const tally = Object.entries(LOOKS).map(([status, [colour]]) =>
    el("span", {}, swatch(colour), `${grid.cores.filter((core) => core.status === status).length} ${status}`),
  );
  const item = (row, hasLapsed) => {
    const { made_on, ...decision } = row;
    return el(
      "li",
      {},
      el("span", {}, Object.values(decision).join(" ")),
      hasLapsed && !row.orientation && button("", "Still holds", () => view.edit([row], [decision])),
      button("", "Drop", () => view.edit([row], [])),
    );
  };
  const rows = grid.corrections.map((row) => item(row, false));
  const lapsed = grid.lapsed.map((row) => item(row, true));
  const lost =
    "This run had corrections that the review lacks. To keep them, start it with --corrections and that file.";
  return [
    el("p.legend", {}, tally),
    grid.foreign && el("p.warning", {}, lost),
    grid.message && el("p.quiet", {}, grid.message),
    grid.mapped && placements(view),
    rows.length > 0 && [el("h3", {}, "Corrections"), el("ul.rows", {}, rows)],
    lapsed.length > 0 && [
      el("h3", {}, "Lapsed corrections"),
      el("p.warning", {}, "These were made on another scan, grid or map, and no job obeys them."),
      el("ul.rows", {}, lapsed),
    ],
    (listing.waiting || listing.slides.some((slide) => slide.corrections)) && [
      el("h3", {}, "To apply them"),
      el("p.quiet", {}, "This resumes the job, and does only the corrected slides again."),
      el("code", {}, listing.command),
    ],
  ];
}

function placements(view) {
  const stated = view.grid.corrections.find((row) => row.orientation);
  const cards = view.grid.candidates.map(({ placement, row, cores_off_the_map, positions_without_core }, number) => {
    const chosen = stated?.orientation === row.orientation && stated.placement === row.placement;
    const shown = view.previewed === number;
    return el(
      "li",
      { "aria-current": chosen },
      el("b", {}, row.orientation),
      el("small", {}, placement.slice(placement.indexOf(":") + 1)),
      el(
        "small",
        {},
        `${count(cores_off_the_map, "core")} off the map, ${count(positions_without_core, "position")} without a core`,
      ),
      button("", "Show", () => view.preview(shown ? null : number), { "aria-pressed": shown }),
      button("", chosen ? "Chosen" : "Choose", () => view.place(chosen ? null : row), { "aria-pressed": chosen }),
    );
  });
  const choices = [
    ["", "Orientation: not stated"],
    ...view.listing.orientations.map(([name, meaning]) => [name, `${name}: ${meaning}`]),
  ];
  const list = select("Orientation", choices, (orientation) =>
    view.place(orientation && { action: "orientation", orientation }),
  );
  list.value = stated?.orientation ?? "";
  return [el("h3", {}, "How the map lies"), list, el("ul.cards", {}, cards)];
}
