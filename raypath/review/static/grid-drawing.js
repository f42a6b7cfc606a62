// A core on the overview of the Grids view.

import { drawLabel, labelWidth, LABEL_LINE_PX, strokeWithHalo } from "./viewer.js";

export const LOOKS = {
  present: { colour: "#009e73", dashes: [] },
  control: { colour: "#0072b2", dashes: [10, 5] },
  missing: { colour: "#8c8c8c", dashes: [2, 5] },
};
export const PENDING = "#d55e00";
const SELECTED = "#1d232a";
const LEAST_LABELLED_PX = 17; // of the radius
const ROOMY_PX = 70; // from this radius on, labels go below the tissue

export function drawCore(context, core, [x, y], radius, isSelected) {
  const { colour, dashes } = LOOKS[core.status];
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  if (core.pending) Object.assign(context, { fillStyle: `${PENDING}30` }).fill();
  if (isSelected) strokeWithHalo(context, SELECTED, 4, dashes);
  else strokeWithHalo(context, core.pending ? PENDING : colour, core.pending ? 3 : 2, dashes);
  if (radius < LEAST_LABELLED_PX) return;
  const id = core.status === "control" ? "control" : (core.patient_id ?? "");
  const lines = [core.name, ...wrapped(context, id, 2.2 * radius)].filter(Boolean);
  // An id shows whole or not at all, since a part of it may be another patient's too. Selecting the core shows it.
  const shown = lines.length * LABEL_LINE_PX > 2.4 * radius ? lines.slice(0, 1) : lines;
  const top = radius > ROOMY_PX && shown.length < 3 ? radius + 10 : (-LABEL_LINE_PX * (shown.length - 1)) / 2;
  shown.forEach((text, line) => drawLabel(context, text, x, y + top + LABEL_LINE_PX * line));
}

/** Lines of at most `mostPx`, broken after a dash or the like where there is one. */
function wrapped(context, text, mostPx) {
  const fits = (part) => labelWidth(context, part) <= mostPx;
  const pieces = text.split(/(?<=[-_/ .])/).flatMap((piece) => (fits(piece) ? piece : [...piece]));
  const lines = [""];
  for (const piece of pieces) {
    if (fits(lines.at(-1) + piece)) lines.push(lines.pop() + piece);
    else lines.push(piece);
  }
  return lines;
}
