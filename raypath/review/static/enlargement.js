// The picture of a core that fills a viewer.

import { picture, remembering } from "./api.js";

const KEPT = 16;

export const enlargement = remembering(KEPT, (id, px) => picture("core", { id, px }));

/** Its side, in steps, so that a small change of the window asks for no new pictures. */
export function enlargementPx(viewer) {
  const { clientWidth, clientHeight } = viewer.root;
  return Math.max(512, 256 * Math.ceil((Math.min(clientWidth, clientHeight) * devicePixelRatio) / 256));
}
