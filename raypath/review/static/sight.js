// What the user has had the chance to see. No key may answer, accept or pass anything else.

import { passing } from "./notices.js";

// A double tap, or a finger on two keys, comes sooner than anyone can judge a new picture, let alone a page of them.
const GLANCE_MS = 250;
export const PAGE_GLANCE_MS = 1000;

export class Sight {
  #since = new Map();

  /** Call when `thing` has been drawn. */
  add(thing) {
    if (!this.#since.has(thing)) this.#since.set(thing, Date.now());
  }

  clear() {
    this.#since.clear();
  }

  has(thing) {
    return this.#since.has(thing);
  }

  /** Whether the key or click that is being handled may act on `thing`. If not, the user is told. */
  allows(thing, noun, glanceMs = GLANCE_MS) {
    if (!this.has(thing)) {
      passing(`That key was not taken: the ${noun} does not show yet.`);
      return false;
    }
    if (Math.abs(Date.now() - this.#since.get(thing)) < glanceMs) {
      passing(`That key was not taken: the ${noun} had only just appeared.`);
      return false;
    }
    return true;
  }
}
