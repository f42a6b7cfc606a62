// The tiles of one slide: fetching those in view, and drawing the best that has arrived.

import { get, picture, remembering } from "./api.js";
import { report } from "./faults.js";
import { clear } from "./notices.js";

const KEPT = 200;
const ASK_AGAIN_MS = 2000; // for a tile that was refused
const AT_ONCE = 4; // few, so that tiles that have left the view are never asked for

export const openPyramid = remembering(4, async (slide) => new Pyramid(slide, await get("pyramid", { slide })));

class Pyramid {
  #tiles = new Map();
  #loading = 0;
  #refused = new Set();

  constructor(slide, { box, mpp, mpp_xy, levels, tile_px }) {
    Object.assign(this, { slide, box, mpp, mppXY: mpp_xy, levels, tilePx: tile_px });
  }

  /**
   * Draw the levels finer than `coarsestMpp`, from coarse to fine. Gives whether no tile is on its way.
   * `arrived` is called when there is more to draw.
   */
  draw(context, viewer, coarsestMpp, arrived) {
    const wanted = Math.log2(1 / (viewer.scale * devicePixelRatio * this.mpp)) + 0.3;
    const finest = Math.min(this.levels - 1, Math.max(0, Math.floor(wanted)));
    for (let level = this.levels - 1; level >= finest; level--) {
      if (this.mpp * 2 ** level >= coarsestMpp) continue;
      const side = this.tilePx * this.mpp * 2 ** level;
      for (const [column, row] of this.#inView(viewer, side)) {
        const bitmap = this.#tile(level, column, row, level === finest || level === this.levels - 1, arrived);
        const box = [this.box[0] + column * side, this.box[1] + row * side, side, side];
        if (bitmap) viewer.drawImage(context, bitmap, box);
      }
    }
    return this.#loading === 0;
  }

  /** Columns and rows, from the middle of the view outwards. */
  #inView(viewer, side) {
    const [near, far] = viewer.bounds();
    const [columns, rows] = [0, 1].map((axis) => {
      const first = Math.max(0, Math.floor((near[axis] - this.box[axis]) / side));
      const end = Math.ceil(Math.min(far[axis] - this.box[axis], this.box[axis + 2]) / side);
      return Array.from({ length: Math.max(0, end - first) }, (_, index) => first + index);
    });
    const away = (place) =>
      Math.hypot(...place.map((at, axis) => this.box[axis] + (at + 0.5) * side - viewer.centre[axis]));
    return columns.flatMap((column) => rows.map((row) => [column, row])).sort((a, b) => away(a) - away(b));
  }

  #tile(level, column, row, needed, arrived) {
    const key = `${level}/${column}/${row}`;
    if (this.#tiles.has(key)) {
      const bitmap = this.#tiles.get(key);
      this.#tiles.delete(key);
      return this.#tiles.set(key, bitmap).get(key);
    }
    if (!needed || this.#loading >= AT_ONCE) return null;
    this.#tiles.set(key, null);
    if (this.#tiles.size > KEPT) this.#tiles.delete(this.#tiles.keys().next().value);
    this.#load(key, { slide: this.slide, level, column, row }, arrived);
    return null;
  }

  async #load(key, query, arrived) {
    this.#loading += 1;
    try {
      this.#tiles.set(key, (await picture("tile", query)).bitmap);
      this.#refused.delete(key);
      if (!this.#refused.size) clear("tiles");
    } catch (error) {
      this.#refused.add(key);
      report("tiles", error);
      setTimeout(() => {
        this.#tiles.delete(key);
        this.#refused.delete(key);
        arrived();
      }, ASK_AGAIN_MS);
    }
    this.#loading -= 1;
    arrived();
  }
}
