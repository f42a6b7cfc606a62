// A punch on the sections of its block: side by side, turned the same way, and zoomed and moved together.

import { el, fill } from "./dom.js";
import { enlargement } from "./enlargement.js";
import { openPyramid } from "./pyramid.js";
import { Sight } from "./sight.js";
import { turned, UNTURNED, Viewer } from "./viewer.js";

const MOST_PANES = 9; // more would be too small to judge
const PICTURE_PX = 768;
const FEWEST_PAIRS = 3; // two points fit as well mirrored as not

/** The punches among `cores`, which have the columns of cores.csv. */
export class Punches {
  #turns = new Map();

  constructor(cores) {
    const joined = cores.filter((core) => core.punch_id).sort((a, b) => a.section_number - b.section_number);
    this.byId = Map.groupBy(joined, (core) => core.punch_id);
    this.slides = Map.groupBy(joined, (core) => core.slide_id);
    this.blocks = Map.groupBy(joined, (core) => core.recipient_block);
  }

  /** The core's punch on each section that has its position, from the first section to the last. */
  sections(core) {
    return this.byId.get(core.punch_id) ?? [core];
  }

  /** The matrix that turns the core's slide to lie as its map does, or else as its block's first section. Null if unknown. */
  turn(core) {
    if (!this.#turns.has(core.slide_id)) this.#turns.set(core.slide_id, this.#fitTurn(core));
    return this.#turns.get(core.slide_id);
  }

  #fitTurn({ slide_id, recipient_block }) {
    const first = this.blocks.get(recipient_block)?.[0].slide_id;
    const cores = this.slides.get(slide_id) ?? [];
    const isOneLine = ["row", "column"].some((axis) => new Set(cores.map((core) => core[axis])).size < 2);
    if (isOneLine) return null; // nothing shows whether it is mirrored
    if (slide_id === first) {
      const mapped = cores.filter((core) => core.map_row !== null);
      if (mapped.length) return bestTurn(mapped.map((core) => [centre(core), [core.map_column, core.map_row]]));
      return bestTurn(cores.filter((core) => core.row).map((core) => [centre(core), [core.column, core.row]]));
    }
    const pairs = cores.flatMap((core) => {
      const [top] = this.sections(core);
      const turn = top.slide_id === first && this.turn(top);
      return turn ? [[centre(core), turned(turn, centre(top))]] : [];
    });
    return bestTurn(pairs);
  }
}

function centre({ x, y }) {
  return [x, y];
}

/** The rotation, with or without a mirroring, that best lays the first point of each pair on the second (Procrustes). */
function bestTurn(pairs) {
  const mean = (side, axis) => pairs.reduce((sum, pair) => sum + pair[side][axis], 0) / pairs.length;
  const covariance = (from, to) => {
    const [fromMean, toMean] = [mean(0, from), mean(1, to)];
    return pairs.reduce((sum, pair) => sum + (pair[0][from] - fromMean) * (pair[1][to] - toMean), 0);
  };
  const [xx, xy, yx, yy] = [covariance(0, 0), covariance(0, 1), covariance(1, 0), covariance(1, 1)];
  const [plain, mirrored] = [Math.hypot(xx + yy, xy - yx), Math.hypot(xx - yy, xy + yx)];
  if (pairs.length < FEWEST_PAIRS) return null;
  if (plain > mirrored) return [xx + yy, xy - yx, yx - xy, xx + yy].map((part) => part / plain);
  return [xx - yy, xy + yx, xy + yx, yy - xx].map((part) => part / mirrored);
}

/**
 * `describe(core)` gives what a caption says after the stain, and `choose(core)` is called on a click on a section.
 * `onPane(core, viewer)` is called for each new picture, and may give the viewer an `overlay`.
 */
export class Sections {
  root = el("div.sections", { hidden: true });
  sight = new Sight(); // of each core that shows
  onPane = () => {};
  currentPx = PICTURE_PX; // for a view that shows the current section larger than the others
  #panes = new Map();

  constructor(punches, describe, choose) {
    Object.assign(this, { punches, describe, choose });
  }

  get cores() {
    return [...this.#panes.keys()];
  }

  get viewers() {
    return [...this.#panes.values()].flatMap(({ viewer }) => viewer ?? []);
  }

  /** Those of a viewer, for all panes. */
  get keys() {
    return this.viewers[0]?.keys ?? [];
  }

  /** Show the core's punch, or with null nothing. Another section of the punch that shows keeps the zoom. */
  show(current) {
    this.root.hidden = !current;
    const cores = current ? nearest(this.punches.sections(current), current) : [];
    if (cores.length !== this.#panes.size || !cores.every((core) => this.#panes.has(core))) this.#turnTo(cores, current);
    for (const [core, { figure, caption }] of this.#panes) {
      figure.ariaCurrent = core === current;
      const turn = core.status !== "missing" && !this.punches.turn(core) && el("small", {}, "as scanned");
      fill(caption, el("b", {}, core.stain ?? core.slide_id), el("span", {}, this.describe(core)), turn);
    }
  }

  prefetch(core) {
    for (const other of nearest(this.punches.sections(core), core)) {
      if (other.status !== "missing") this.#picture(other, core);
    }
  }

  #turnTo(cores, current) {
    this.sight.clear();
    for (const viewer of this.viewers) viewer.close();
    this.#panes = new Map(cores.map((core) => [core, this.#pane(core)]));
    this.root.style.gridTemplateColumns = `repeat(${Math.ceil(Math.sqrt(cores.length)) || 1}, minmax(0, 1fr))`;
    const figures = [...this.#panes.values()].map(({ figure }) => figure);
    fill(this.root, figures);
    for (const [core, { viewer }] of this.#panes) if (viewer) this.#load(core, viewer, current);
  }

  #picture(core, current) {
    return enlargement(core.core_id, core === current ? this.currentPx : PICTURE_PX);
  }

  #pane(core) {
    const caption = el("figcaption");
    const title = `Section ${core.section_number}: ${core.core_id}`;
    if (core.status === "missing") {
      const gap = el("div.viewer", {}, el("p.excuse", {}, "No core on this section"));
      return { caption, figure: el("figure", { title }, gap, caption) };
    }
    const viewer = new Viewer(core.core_id);
    viewer.turn = this.punches.turn(core) ?? UNTURNED;
    viewer.onClick = caption.onclick = () => this.choose(core);
    viewer.onMove = () => this.viewers.forEach((other) => other !== viewer && other.follow(viewer));
    return { caption, viewer, figure: el("figure", { title }, viewer.root, caption) };
  }

  async #load(core, viewer, current) {
    const loaded = await viewer.loading(this.#picture(core, current));
    if (!loaded) return;
    const leader = this.viewers.find((other) => other.canvas.dataset.core);
    this.onPane(core, viewer);
    viewer.show({ picture: loaded, openPyramid: () => openPyramid(core.slide_id) });
    if (leader) viewer.follow(leader);
    this.sight.add(core);
    viewer.canvas.dataset.core = core.core_id;
  }
}

/** As many sections as fit: the H&E, and those nearest to the current one. */
function nearest(sections, current) {
  const he = sections.find((core) => core.is_he);
  const distance = (core) => (core === he ? 0 : Math.abs(core.section_number - current.section_number));
  const kept = sections.toSorted((a, b) => distance(a) - distance(b)).slice(0, MOST_PANES);
  return sections.filter((core) => kept.includes(core));
}
