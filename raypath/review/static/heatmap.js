// A slide's probabilities, tinted from a cut-off upwards.

import { el } from "./dom.js";

const COLOUR = [240, 228, 66]; // it stands out on H&E

export class Heatmap {
  canvas = el("canvas");

  /** `bitmap` is grey, and 255 is a probability of 1. */
  constructor({ bitmap, box }) {
    Object.assign(this, { bitmap, box });
  }

  tint(cutoff) {
    const { width, height } = this.bitmap;
    const context = Object.assign(this.canvas, { width, height }).getContext("2d", { willReadFrequently: true });
    context.drawImage(this.bitmap, 0, 0);
    const image = context.getImageData(0, 0, width, height);
    const least = Math.max(1, Math.floor(255 * cutoff));
    const colours = Array.from({ length: 256 }, (_, value) => [...COLOUR, value < least ? 0 : 30 + value / 4]);
    const table = new Uint32Array(Uint8Array.from(colours.flat()).buffer);
    const pixels = new Uint32Array(image.data.buffer);
    for (let at = 0; at < pixels.length; at++) pixels[at] = table[image.data[4 * at]];
    context.putImageData(image, 0, 0);
    return this;
  }
}
