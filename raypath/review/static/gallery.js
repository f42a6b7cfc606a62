// A page of the queue's cores at once.

import { picture, remembering } from "./api.js";
import { SPLIT } from "./core-book.js";
import { dot } from "./core-map.js";
import { el, fill, surface } from "./dom.js";
import { reporting } from "./faults.js";
import { Sight } from "./sight.js";
import { drawScaleBar } from "./viewer.js";

export const PAGE = 20;
export const ACROSS = 5;

const thumbnail = remembering(4 * PAGE, (id) => picture("core", { id, px: 384 }));

export class Gallery {
  root = el("div.gallery", { hidden: true });
  sight = new Sight(); // of each core, and of the gallery itself once its whole page has come
  #cells = new Map();

  constructor(book, choose, enlarge) {
    Object.assign(this, { book, choose, enlarge });
    new ResizeObserver(() => this.#cells.forEach(draw)).observe(this.root);
  }

  toggle() {
    this.root.hidden = !this.root.hidden;
    this.#turnTo([]);
  }

  show(queue, position, current) {
    const first = position - (position % PAGE);
    const cores = queue.slice(first, first + PAGE);
    if (cores.length !== this.#cells.size || !cores.every((core) => this.#cells.has(core))) {
      this.#turnTo(cores).then(() => prefetch(queue.slice(first + PAGE, first + 2 * PAGE)));
    }
    for (const [core, { figure, caption }] of this.#cells) {
      figure.ariaCurrent = core === current;
      const name = core.final === SPLIT ? "disputed" : (this.book.classOf(core) ?? "no class");
      fill(caption, dot(this.book, core), el("span", {}, name), this.#state(core));
    }
  }

  #state(core) {
    if (core.final === SPLIT) return null;
    if (!this.book.isOpen(core)) return el("small", {}, "✓");
    return this.book.reasons(core).length > 0 && el("small.flag", {}, "flagged");
  }

  async #turnTo(cores) {
    const cells = new Map(cores.map((core) => [core, this.#cell(core)]));
    const figures = [...cells.values()].map((cell) => cell.figure);
    this.#cells = cells;
    this.sight.clear();
    this.root.ariaBusy = true;
    fill(this.root, figures);
    const load = async ([core, cell]) => {
      cell.picture = await thumbnail(core.core_id).catch((error) => {
        cell.canvas.replaceWith(el("p.excuse", {}, "No picture"));
        throw error;
      });
      if (cells !== this.#cells) return;
      draw(cell);
      this.sight.add(core);
      cell.figure.ariaBusy = false;
    };
    const loads = [...cells].map(load);
    reporting("gallery", Promise.all(loads));
    await Promise.allSettled(loads);
    if (cells !== this.#cells) return;
    this.sight.add(this);
    this.root.ariaBusy = false;
  }

  #cell(core) {
    const [canvas, caption] = [el("canvas"), el("figcaption")];
    const events = { onclick: () => this.choose(core), ondblclick: this.enlarge };
    const figure = el("figure", { title: core.core_id, "aria-busy": true, ...events }, el("div", {}, canvas), caption);
    return { canvas, caption, figure };
  }
}

/** One at a time, so that the page that shows comes first. */
async function prefetch(cores) {
  for (const core of cores) await thumbnail(core.core_id).catch(() => {});
}

function draw({ canvas, picture: loaded }) {
  const [context, width, height] = surface(canvas);
  if (!loaded || !width || !height) return;
  const [, , across, down] = loaded.box;
  const scale = Math.min(width / across, height / down);
  context.imageSmoothingQuality = "high";
  context.drawImage(
    loaded.bitmap,
    (width - across * scale) / 2,
    (height - down * scale) / 2,
    across * scale,
    down * scale,
  );
  drawScaleBar(context, Math.min(width, height) * 0.6, height, scale);
}
