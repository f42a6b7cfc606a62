// What the Grids view says of its slides: their state, label, map and corrections, and the step that comes next.

import { address, post } from "./api.js";
import { applyCorrections } from "./apply.js";
import { button, count, dialog, el, fill, select, swatch } from "./dom.js";
import { reporting } from "./faults.js";
import { describeRow, rowsIn } from "./grid-book.js";
import { LOOKS, PENDING } from "./grid-drawing.js";
import { allSaved } from "./saving.js";

const STATES = { applied: "applied", pending: "to apply", dropped: "to be dropped", lapsed: "lapsed" };
const LAPSED = "A lapsed correction was made on another scan, grid or map, and no job obeys it.";
const FOREIGN = "This run had corrections that the review lacks. To keep them, start it with --corrections and that file.";

function waitingOn(slide) {
  return rowsIn(slide, "pending", "dropped").length;
}

/** A row of the list. */
export function describeSlide(slide) {
  const title = slide.slide_id;
  if (waitingOn(slide)) {
    return { title, detail: `${count(waitingOn(slide), "change")} to apply`, mark: el("i.dot.pending", {}, "…") };
  }
  if (slide.status !== "ok") return { title, detail: "needs a person", mark: el("i.dot.alarm", {}, "!") };
  const detail = slide.orientation ? `settled · ${slide.orientation}` : "no map";
  return { title, detail, mark: el("i.dot", {}, "✓"), done: true };
}

export function tally({ slides }) {
  const waiting = slides.filter(waitingOn).length;
  const open = slides.filter((slide) => slide.status !== "ok" && !waitingOn(slide)).length;
  const total = count(slides.length, "slide");
  if (open) return `${open} of ${total} ${open === 1 ? "needs" : "need"} a person`;
  return waiting ? `${waiting} of ${total} ${waiting === 1 ? "awaits" : "await"} Apply` : `${total}, and none needs a person`;
}

export function applyButton({ waiting, isSaving }) {
  if (!waiting && !isSaving) return el("p.quiet", {}, "There is nothing to apply.");
  const label = waiting ? `Apply ${count(waiting, "change")}` : "Apply";
  return [
    el("p.quiet", {}, "Patients change only once the changes are applied."),
    el(
      "div.below",
      {},
      button("", label, () => reporting("apply", applyCorrections()), { className: "primary" }),
      button("", "Command", () => reporting("apply", showCommand()), { title: "To run it elsewhere" }),
    ),
  ];
}

async function showCommand() {
  if (!(await allSaved())) return;
  const command = await post("command", {});
  const how = "This does what Apply does. To run it on a cluster, add --address.";
  const close = button("", "Close", () => node.close());
  const node = dialog("The command", el("p.quiet", {}, how), el("code", {}, command), close);
}

export class GridPanel {
  #slide = null;

  /** `preview` gets the number of a placement to show, or null. */
  constructor(book, preview) {
    Object.assign(this, { book, preview, head: el("div.stack"), body: el("div.stack"), label: el("div.label") });
    const choices = book.orientations.map(([name, meaning]) => [name, `${name}: ${meaning}`]);
    const orient = (orientation) => book.orient(this.#slide, orientation ? { action: "orientation", orientation } : null);
    // It is made once: were it replaced while it has the keyboard, the keys that follow would be shortcuts.
    this.orientation = select("Orientation", [["", ""], ...choices], orient);
    this.root = el("div.facts", {}, el("div.named", {}, this.head, this.label), this.orientation, this.body);
  }

  show(slide, previewed) {
    if (slide !== this.#slide) fill(this.label, labelPicture(slide));
    this.#slide = slide;
    const { book } = this;
    const { grid } = slide;
    const map = slide.orientation ? (grid?.map ?? (grid && "its name was not recorded")) : "none";
    fill(this.head, el("h2", {}, slide.slide_id), map && el("p", {}, el("span.quiet", {}, "Map: "), map));
    this.orientation.hidden = !slide.orientation;
    const isFound = slide.status === "ok" && !rowsIn(slide, "applied", "dropped").some((row) => row.orientation);
    this.orientation.options[0].text = isFound ? `Settled as ${slide.orientation}` : "Orientation: not stated";
    if (!book.isSaving) this.orientation.value = book.stated(slide)?.orientation ?? "";
    fill(
      this.body,
      this.#forAllSections(slide),
      grid && legend(book.cores(slide)),
      grid?.foreign && el("p.warning", {}, FOREIGN),
      grid?.message && el(slide.status === "ok" ? "p.quiet" : "p.warning", {}, grid.message),
      grid?.proposal.length > 0 && button("", "Confirm the numbering", () => book.confirmNumbering(slide)),
      grid?.candidates.length > 0 && this.#placements(slide, previewed),
      this.#corrections(slide),
    );
  }

  #forAllSections(slide) {
    const { book } = this;
    const sections = book.sections(slide);
    const orientation = book.stated(slide)?.orientation;
    const liesSo = (other) => (book.stated(other)?.orientation ?? other.orientation) === orientation;
    if (!orientation || sections.every(liesSo)) return null;
    const title = `They share this map: ${sections.map((other) => other.slide_id).join(", ")}`;
    const setAll = () => book.orientSections(slide, orientation);
    return button("", `Set for all ${sections.length} sections`, setAll, { title });
  }

  #corrections(slide) {
    const { book } = this;
    const item = ({ row, state }) =>
      el(
        `li.${state}`,
        {},
        el("span", {}, describeRow(row)),
        el("small", {}, STATES[state]),
        state === "lapsed" && !row.orientation && button("", "Still holds", () => book.renew(slide, row)),
        state === "dropped"
          ? button("", "Keep", () => book.restore(slide, row))
          : button("", "Drop", () => book.drop(slide, row)),
      );
    if (!slide.rows.length) return null;
    const hasLapsed = rowsIn(slide, "lapsed").length > 0;
    return [el("h3", {}, "Corrections"), hasLapsed && el("p.warning", {}, LAPSED), el("ul.rows", {}, slide.rows.map(item))];
  }

  #placements(slide, previewed) {
    const stated = this.book.stated(slide);
    const card = ({ placement, row, cores_off_the_map, positions_without_core }, number) => {
      const isChosen = stated?.orientation === row.orientation && stated.placement === row.placement;
      const isShown = previewed === number;
      const fit = `${count(cores_off_the_map, "core")} off the map, ${count(positions_without_core, "position")} without a core`;
      const choose = () => this.book.orient(slide, isChosen ? null : row);
      return el(
        "li",
        { "aria-current": isChosen },
        el("b", {}, row.orientation),
        el("small", {}, placement.slice(placement.indexOf(":") + 1)),
        el("small", {}, fit),
        button("", "Show", () => this.preview(isShown ? null : number), { "aria-pressed": isShown }),
        button("", isChosen ? "Chosen" : "Choose", choose, { "aria-pressed": isChosen }),
      );
    };
    return [el("h3", {}, "How the map may lie"), el("ul.cards", {}, slide.grid.candidates.map(card))];
  }
}

function legend(cores) {
  const entry = (colour, number, words) => el("span", {}, swatch(colour), `${number} ${words}`);
  const withStatus = (status) => cores.filter((core) => core.status === status).length;
  const pending = cores.filter((core) => core.pending).length;
  const statuses = Object.entries(LOOKS).map(([status, { colour }]) => entry(colour, withStatus(status), status));
  return el("p.legend", {}, statuses, pending > 0 && entry(PENDING, pending, "to apply"));
}

/** Hidden unless the file has one. Scanners store labels lying any way, so the enlargement can be turned. */
function labelPicture({ slide_id }) {
  const image = el("img", { alt: "The slide's label", title: "Click to enlarge", hidden: true });
  image.onload = () => (image.hidden = false);
  image.onclick = () => {
    let turns = 0;
    const large = el("img.large", { alt: image.alt, src: image.src });
    const turn = button("", "Turn", () => (large.style.rotate = `${90 * ++turns}deg`), { repeats: true });
    const close = button("", "Close", () => node.close());
    const node = dialog(`The label of ${slide_id}`, large, el("div.below", {}, turn, close));
  };
  image.src = address("label", { slide: slide_id });
  return image;
}
