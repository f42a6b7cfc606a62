// What lies over the slide while its regions are corrected: outlines are the model's, and fills are the reviewers'.

import { el } from "./dom.js";
import { trace } from "./outlines.js";
import { CHECKED } from "./region-book.js";
import { paintDrawing } from "./region-tools.js";
import { drawLabel, strokeWithHalo } from "./viewer.js";

export const REJECTED_COLOUR = "#59636e";
export const DISPUTED_COLOUR = "#b3261e";
export const CHECKED_COLOUR = "#009e73";
const FILL_OPACITY = "4d"; // ends a colour, so that nuclei still show
const NEAR_MISS_DASHES = [2, 4];
const ANNOTATION_DASHES = [8, 4];
const SPECK_PX = 3; // a smaller region shows as a dot of this size, so that none is accepted unseen
const HATCH_PX = 8;
const NAME_GAP_PX = 12;
const LETTER_PX = 6; // about the width of one, in a label

export function colourOfClass(book, name) {
  return name === book.background ? REJECTED_COLOUR : book.colours.get(name);
}

export function nameOf({ name, is_near_miss }) {
  return is_near_miss ? `nearly ${name}` : name;
}

export function drawRegions(context, view) {
  const { viewer, book, layers, heat, annotations } = view;
  context.imageSmoothingEnabled = false;
  if (heat && layers.heatmap) viewer.drawImage(context, heat.canvas, heat.box);
  for (const shape of (layers.annotations && annotations) || []) {
    if (trace(context, viewer, shape)) strokeWithHalo(context, shape.colour, 2, ANNOTATION_DASHES);
  }
  if (view.isReady && layers.regions) {
    drawCorrections(context, viewer, book);
    drawPredictions(context, view);
  }
  if (view.region) drawChosen(context, viewer, book, view.region);
  for (const drawing of book.unsaved.filter(({ slide }) => slide === view.slide)) {
    paintDrawing(context, viewer, drawing, colourOfClass(book, drawing.label));
  }
  view.tools.paint(context, colourOfClass(book, view.paint));
}

function drawCorrections(context, viewer, book) {
  const { labelled, disputed, answers } = book.corrections;
  const paint = (shape, fillStyle, colour) => {
    if (!trace(context, viewer, shape)) return;
    Object.assign(context, { fillStyle }).fill("evenodd");
    strokeWithHalo(context, colour, 1.5);
  };
  const [rejection, dispute] = [REJECTED_COLOUR, DISPUTED_COLOUR].map((colour) => hatching(context, colour));
  for (const shape of labelled) {
    const colour = colourOfClass(book, shape.name);
    paint(shape, shape.name === book.background ? rejection : colour + FILL_OPACITY, colour);
  }
  // A pink fill hardly shows on H&E, so the name says that it is reviewed too.
  for (const shape of labelled) if (shape.name !== book.background) drawNameIfRoom(context, viewer, shape, `✓ ${shape.name}`, true);
  for (const shape of disputed) paint(shape, dispute, DISPUTED_COLOUR);
  for (const area of answers.filter(({ how }) => how === CHECKED)) {
    if (trace(context, viewer, area)) strokeWithHalo(context, CHECKED_COLOUR, 3);
  }
}

function drawPredictions(context, { viewer, book, regions, region: chosen }) {
  const open = regions.filter((region) => region !== chosen && !book.isSettled(region, "anyone"));
  for (const region of open) drawPrediction(context, viewer, book, region, 1.75);
  for (const region of open) drawNameIfRoom(context, viewer, region, nameOf(region));
}

/** It shows even while the other regions are hidden, which is how to see the bare tissue and still answer. */
function drawChosen(context, viewer, book, region) {
  drawPrediction(context, viewer, book, region, 4);
  drawName(context, viewer, region, `${region.name}?`);
}

function drawPrediction(context, viewer, book, region, width) {
  const colour = book.colours.get(region.name);
  const isSpeck = Math.max(region.box[2], region.box[3]) * viewer.scale < SPECK_PX;
  if (isSpeck) {
    const [x, y] = viewer.toScreen(region.box[0], region.box[1]);
    Object.assign(context, { fillStyle: colour }).fillRect(x, y, SPECK_PX, SPECK_PX);
  } else if (trace(context, viewer, region)) {
    strokeWithHalo(context, colour, width, region.is_near_miss ? NEAR_MISS_DASHES : []);
  }
}

/** The model's names stand above their shapes. The reviewers' stand below, so that the two never cover each other. */
function drawName(context, viewer, shape, text, isBelow = false) {
  const [x, y, width, height] = viewer.rectangle(shape.box);
  drawLabel(context, text, x + width / 2, isBelow ? y + height + NAME_GAP_PX : y - NAME_GAP_PX);
}

function drawNameIfRoom(context, viewer, shape, text, isBelow) {
  if (shape.box[2] * viewer.scale > LETTER_PX * text.length) drawName(context, viewer, shape, text, isBelow);
}

function hatching(context, colour) {
  const tile = el("canvas", { width: HATCH_PX, height: HATCH_PX });
  const pen = Object.assign(tile.getContext("2d"), { strokeStyle: colour, lineWidth: 1.5 });
  pen.moveTo(0, HATCH_PX);
  pen.lineTo(HATCH_PX, 0);
  pen.stroke();
  return context.createPattern(tile, "repeat");
}
