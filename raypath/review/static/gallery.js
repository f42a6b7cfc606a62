// A page of the queue's cores at once.

import { picture, remembering } from "./api.js";
import { dot } from "./core-map.js";
import { el, fill, surface } from "./dom.js";
import { report } from "./notices.js";
import { drawScaleBar } from "./viewer.js";

export const PAGE = 20;
export const ACROSS = 5;

const thumbnail = remembering(4 * PAGE, (id) => picture("core", { id, px: 384 }));

export class Gallery {
  root = el("div.gallery", { hidden: true });
  #cells = new Map();

  constructor(book, choose, enlarge) {
    Object.assign(this, { book, choose, enlarge });
    new ResizeObserver(() => this.#cells.forEach(draw)).observe(this.root);
  }

  /** The page's cores whose pictures are on show. No other may be accepted. */
  get seen() {
    return [...this.#cells].filter(([, cell]) => cell.picture).map(([core]) => core);
  }

  show(queue, position, current) {
    const first = position - (position % PAGE);
    const cores = queue.slice(first, first + PAGE);
    if (cores.length !== this.#cells.size || !cores.every((core) => this.#cells.has(core))) {
      this.#cells = new Map(cores.map((core) => [core, this.#cell(core)]));
      fill(
        this.root,
        [...this.#cells.values()].map((cell) => cell.figure),
      );
      const next = queue.slice(first + PAGE, first + 2 * PAGE);
      Promise.allSettled(cores.map((core) => thumbnail(core.core_id))).then(async () => {
        for (const core of next) await thumbnail(core.core_id).catch(() => {});
      });
    }
    for (const [core, { figure, caption }] of this.#cells) {
      const flagged = this.book.isOpen(core) && this.book.reasons(core).length > 0;
      figure.ariaCurrent = core === current;
      const state = core.final ? el("small", {}, "✓") : flagged && el("small.flag", {}, "flagged");
      fill(caption, dot(this.book, core), el("span", {}, this.book.classOf(core) ?? "no class"), state);
    }
  }

  #cell(core) {
    const cell = { canvas: el("canvas"), caption: el("figcaption") };
    const events = { onclick: () => this.choose(core), ondblclick: this.enlarge };
    cell.figure = el(
      "figure",
      { title: core.core_id, "aria-busy": true, ...events },
      el("div", {}, cell.canvas),
      cell.caption,
    );
    thumbnail(core.core_id).then((loaded) => {
      draw(Object.assign(cell, { picture: loaded }));
      cell.figure.ariaBusy = false;
    }, report);
    return cell;
  }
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
