// The slides with their corrections, and the actions that change those. Positions are level-0 pixels.

import { get } from "./api.js";
import { count } from "./dom.js";
import { History, keepUp } from "./saving.js";

/**
 * A slide is {slide_id, status, orientation, block, rows}, and each of its rows is {row, state}. Once it has been opened
 * it also has a `grid`, which `isStale` if its rows have changed elsewhere. A core's `detected` name is empty if a correction added it.
 */
export class GridBook {
  history = new History();
  onChange = () => {};
  onUndo = () => {}; // gets the slide that was changed back
  #unsaved = []; // {slide, preview}

  constructor(listing) {
    Object.assign(this, listing);
    keepUp(
      () => get("grids"),
      (news) => this.#take(news) && this.onChange(),
    );
  }

  async load(slide) {
    const { rows } = slide;
    if (slide.grid && !slide.isStale) return;
    const grid = await get("grid", { slide: slide.slide_id });
    if (rows === slide.rows || !slide.grid) Object.assign(slide, { grid, isStale: rows !== slide.rows });
  }

  /** As they will be once all is saved. */
  cores(slide) {
    const own = this.#unsaved.filter((change) => change.slide === slide);
    return own.reduce((cores, { preview }) => preview(cores), slide.grid.cores);
  }

  get isSaving() {
    return this.#unsaved.length > 0;
  }

  /** The slides that have the same map, with this one. */
  sections(slide) {
    return this.slides.filter((other) => slide.block && other.block === slide.block);
  }

  /** The row that says how the map lies on a slide, if one holds. */
  stated(slide) {
    return rowsIn(slide, "applied", "pending").find((row) => row.orientation);
  }

  add(slide, place) {
    const added = { name: "", detected: "", status: "present", pending: true, ...place };
    const edit = () => ({ put: [{ action: "add", ...cellsOf(place) }] });
    this.#do(slide, "adding a core", edit, (cores) => [...cores, added]);
  }

  move(slide, core, place) {
    const edit = (now) => withCells(slide, now, "move", cellsOf(place));
    this.#doTo(slide, core, `moving ${nameOf(core)}`, edit, place);
  }

  remove(slide, core) {
    const put = core.detected ? [{ action: "remove", core: core.detected }] : [];
    const edit = (now) => ({ drop: rowsOf(slide, now), put });
    this.#doTo(slide, core, `removing ${nameOf(core)}`, edit, { status: "missing" });
  }

  /** A status that a person has stated is taken back, so that the map decides again. */
  toggleControl(slide, core) {
    const status = core.status === "control" ? "present" : "control";
    const edit = (now) => {
      const isStated = rowsOf(slide, now, "applied", "pending").some((row) => row.status);
      return withCells(slide, now, "rename", { status: isStated ? undefined : status });
    };
    const what = `making ${nameOf(core)} ${status === "control" ? "a" : "no"} control`;
    this.#doTo(slide, core, what, edit, { status });
  }

  /** The cores are then as if a person had added each, at its position. */
  confirmNumbering(slide) {
    this.#do(slide, "confirming the numbering", () => ({ put: slide.grid.proposal }));
  }

  /** `row` says how the map lies, or is null to say nothing. */
  orient(slide, row) {
    this.#do(slide, row ? `setting ${row.orientation}` : "clearing the orientation", () => oriented(slide, row));
  }

  /** Sections that are stated to lie so already keep their placements. */
  orientSections(slide, orientation) {
    const sections = this.sections(slide);
    const edit = () => {
      const others = sections.filter((other) => this.stated(other)?.orientation !== orientation);
      const row = { action: "orientation", orientation };
      return { sections: others.map((other) => ({ slide_id: other.slide_id, ...oriented(other, row) })) };
    };
    this.#do(slide, `setting ${orientation} for ${count(sections.length, "section")}`, edit);
  }

  drop(slide, row) {
    this.#do(slide, `dropping "${describeRow(row)}"`, () => ({ drop: [row] }));
  }

  /** Keep an applied row that was dropped. */
  restore(slide, row) {
    this.#do(slide, `keeping "${describeRow(row)}"`, () => ({ put: [row] }));
  }

  /** Make a lapsed row hold for the slide as it is now. */
  renew(slide, row) {
    const { made_on, ...decision } = row;
    this.#do(slide, `renewing "${describeRow(row)}"`, () => ({ drop: [row], put: [decision] }));
  }

  /** An action on one core, which is known by its place: its name may change with the actions before this one. */
  #doTo(slide, core, what, edit, changes) {
    const isIt = (other) => other.x === core.x && other.y === core.y && other.status !== "missing";
    const editNow = () => {
      const now = slide.grid.cores.find(isIt);
      if (!now) throw new Error("That core is no longer there.");
      return edit(now);
    };
    const preview = (cores) => cores.map((other) => (isIt(other) ? { ...other, ...changes, pending: true } : other));
    this.#do(slide, what, editNow, preview);
  }

  /** `edit()` gives {drop, put, sections}. It is called at the action's turn, since it builds on the rows before it. */
  #do(slide, what, edit, preview = (cores) => cores) {
    const coresBefore = slide.grid ? this.cores(slide) : [];
    let sent = null;
    const request = () => (sent = edit());
    const action = this.#change(slide, request, preview);
    this.history.do({
      ...action,
      what: `${what} (slide ${slide.slide_id})`,
      subject: slide.slide_id,
      ended: (answer) => {
        if (!answer) sent = null;
        action.ended(answer);
      },
      inverse: () =>
        this.#change(
          slide,
          () => sent && reversed(sent),
          () => coresBefore,
        ),
      show: () => this.onUndo(slide),
    });
    this.onChange();
  }

  /** Shows the `preview` at once, and gives what saves the edit. */
  #change(slide, edit, preview) {
    this.#unsaved.push({ slide, preview });
    const request = () => {
      const body = edit();
      return body && ["grid", { slide_id: slide.slide_id, ...body }];
    };
    const ended = (answer) => {
      this.#unsaved.shift();
      if (answer) {
        this.#take(answer.listing);
        Object.assign(slide, { grid: answer.grid, isStale: false });
      }
      this.onChange();
    };
    return { request, ended };
  }

  /** Gives whether any slide has changed. */
  #take({ waiting, slides }) {
    this.waiting = waiting;
    const changed = this.slides.filter((slide, index) => {
      const { rows } = slides[index];
      const differs = JSON.stringify(rows) !== JSON.stringify(slide.rows);
      if (differs) Object.assign(slide, { rows, isStale: true });
      return differs;
    });
    return changed.length > 0;
  }
}

/** With no `states`, all that the next run would get. */
export function rowsIn(slide, ...states) {
  const isWanted = (state) => (states.length ? states.includes(state) : state !== "dropped");
  return slide.rows.filter(({ state }) => isWanted(state)).map(({ row }) => row);
}

export function describeRow({ action, core, x, y, position, status, orientation }) {
  if (orientation) return action === "placement" ? `placement, ${orientation}` : `orientation ${orientation}`;
  const results = [position, status === "present" ? "no control" : status].filter(Boolean).join(", ");
  if (action === "rename") return `${core} is ${results}`;
  if (action === "add") return `add at ${x}, ${y}${results && ` as ${results}`}`;
  return `${action} ${core}`;
}

/** The rows that added or changed a core. */
function rowsOf(slide, core, ...states) {
  const addedIt = (row) => row.action === "add" && Number(row.x) === core.x && Number(row.y) === core.y;
  return rowsIn(slide, ...states).filter(core.detected ? (row) => row.core === core.detected : addedIt);
}

/** The edit that sets cells in a core's row for `action`, or in the row that added it. */
function withCells(slide, core, action, cells) {
  const isItsRow = (row) => row.action === action || !core.detected;
  const old = rowsOf(slide, core, "applied", "pending").find(isItsRow);
  const row = { ...(old ?? { action, core: core.detected }), ...cells };
  const saysNothing = row.action === "rename" && !row.position && !row.status;
  return { drop: rowsOf(slide, core).filter(isItsRow), put: saysNothing ? [] : [row] };
}

function oriented(slide, row) {
  return { drop: rowsIn(slide).filter((old) => old.orientation), put: row ? [row] : [] };
}

function reversed({ drop = [], put = [], sections = [], ...rest }) {
  return { ...rest, drop: put, put: drop, ...(sections.length && { sections: sections.map(reversed) }) };
}

function nameOf(core) {
  return core.name || "the new core";
}

function cellsOf({ x, y }) {
  return { x: String(x), y: String(y) };
}
