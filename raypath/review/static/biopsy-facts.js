// What the Biopsies view says of a slide and its regions.

import { count, el, facts, swatch } from "./dom.js";

const OUTLINE = "#00468c"; // of the model's regions. It stands out on H&E
const LISTED_STOPS = 100;

/** The model's call, at its own cut-off. A flagged slide is never called negative: the model may not have seen it well. */
export function callOf({ positive, predicted, needs_review }) {
  if (predicted) return needs_review ? `${predicted}, needs review` : predicted;
  if (needs_review) return positive ? "positive, needs review" : "needs review";
  return positive ? "positive" : "negative";
}

/** Only annotations have names. */
export function colourOf(shape) {
  return shape.name ? shape.colour : OUTLINE;
}

/** A row of the list. */
export function describeSlide(slide) {
  const { slide_id: title, score, positive, needs_review, reason } = slide;
  if (score === null) return { title, detail: slide.patient_id };
  const ofCall = new Map(slide.probabilities).get(slide.predicted) ?? score;
  const detail = [callOf(slide), reason || ofCall.toFixed(2)].join(" · ");
  if (needs_review) return { title, detail, mark: el("i.dot.alarm", {}, "!") };
  return { title, detail, mark: positive ? el("i.dot.positive", {}, "+") : el("i.dot") };
}

export function flagsOf({ reason }) {
  return reason && el("p.flags", {}, reason.split("; ").map((one) => el("span", {}, one)));
}

export function biopsyFacts(view) {
  const { slide, regions, annotations, listing } = view;
  const { target } = listing;
  const colours = new Map(annotations?.map(({ name, colour }) => [name, colour]));
  const key = [...colours].map(([name, colour]) => el("span", {}, swatch(colour), name));
  const stops = view.stops.slice(0, Math.max(LISTED_STOPS, view.index + 10));
  return [
    el("h2", {}, slide.slide_id),
    flagsOf(slide),
    facts([
      ["Patient", slide.patient_id],
      ["Call", target && callOf(slide)],
      ...(target ? scoreFacts(slide) : []),
      [slide.heatmap_class ? `Attention, for ${slide.heatmap_class}` : target, regions && `${count(regions.count, "region")}, ${regions.area_mm2.toFixed(3)} mm²`],
      ["Annotations", annotations === null ? "none given" : annotations && String(annotations.length)],
    ]),
    el("p.legend", {}, target && el("span", {}, swatch(OUTLINE), "model"), key),
    target && colours.size > 0 && el("p.quiet", {}, "Annotations are dashed."),
    el(
      "ul.rows.stops",
      {},
      stops.map((stop, index) => describeStop(view, stop, index)),
    ),
  ];
}

/** A diagnosis has a probability for each class, and a segmenter has one score. */
function scoreFacts({ probabilities, score, cutoff }) {
  if (probabilities) return probabilities.map(([name, probability]) => [name, probability.toFixed(3)]);
  return [["Score", `${score.toFixed(3)}; the model's cut-off is ${Number(cutoff.toFixed(4))}`]];
}

function describeStop(view, stop, index) {
  const { target, min_area_mm2 } = view.listing;
  let what = target ? `annotated ${stop.name}` : stop.name;
  if (!stop.name) what = `peak ${stop.peak.toFixed(2)}${stop.area_mm2 <= min_area_mm2 ? ", under the size filter" : ""}`;
  return el(
    "li",
    { "aria-current": index === view.index, onclick: () => view.visit(index) },
    el("span", {}, swatch(colourOf(stop)), what),
    el("small", {}, `${stop.area_mm2.toFixed(4)} mm²`),
  );
}
