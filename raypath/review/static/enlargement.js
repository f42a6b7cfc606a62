// The picture of a core that fills a viewer.

import { picture, remembering } from "./api.js";

const KEPT = 36; // four punches of many sections

export const enlargement = remembering(KEPT, (id, px) => picture("core", { id, px }));

/** Its side for a viewer or a set of sections. It comes in steps, so that a small change of the window asks for no new pictures. */
export function enlargementPx({ root }) {
  const { clientWidth, clientHeight } = root;
  return Math.max(512, 256 * Math.ceil((Math.min(clientWidth, clientHeight) * devicePixelRatio) / 256));
}
