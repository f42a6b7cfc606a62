// Outlines on a whole slide. A shape is {box, rings} in µm, and a ring is x, y, x, y and so on.

const CONTEXT_UM = 120;
const CONTEXT_SHARE = 0.15;

/** A box with enough of the tissue around it to judge what it holds. */
export function withContext([left, top, width, height]) {
  const margin = Math.max(CONTEXT_UM, CONTEXT_SHARE * Math.max(width, height));
  return [left - margin, top - margin, width + 2 * margin, height + 2 * margin];
}

/** Make the shape the context's path. Gives its rectangle on the screen, or null if it lies out of view. */
export function trace(context, viewer, shape) {
  const rectangle = viewer.rectangle(shape.box);
  const [x, y, width, height] = rectangle;
  if (x > viewer.size[0] || y > viewer.size[1] || x + width < 0 || y + height < 0) return null;
  context.beginPath();
  for (const ring of shape.rings) {
    for (let at = 0; at < ring.length; at += 2) context[at ? "lineTo" : "moveTo"](...viewer.toScreen(ring[at], ring[at + 1]));
  }
  return rectangle;
}

/** Whether a point lies in the shape: a ray from it then crosses an odd number of edges. */
export function holds({ box: [left, top, width, height], rings }, [x, y]) {
  if (x < left || y < top || x > left + width || y > top + height) return false;
  let crossings = 0;
  for (const ring of rings) {
    for (let at = 2; at < ring.length; at += 2) {
      const [fromX, fromY, toX, toY] = ring.slice(at - 2, at + 2);
      const spansHeight = fromY > y !== toY > y;
      if (spansHeight && x < fromX + ((y - fromY) * (toX - fromX)) / (toY - fromY)) crossings += 1;
    }
  }
  return crossings % 2 === 1;
}

export function boxesMeet(first, second) {
  return [0, 1].every((axis) => first[axis] < second[axis] + second[axis + 2] && second[axis] < first[axis] + first[axis + 2]);
}
