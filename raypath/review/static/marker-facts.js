// What the Markers view says: of the batch, of a core in its list, and of the core that shows.

import { count, el, facts, percent } from "./dom.js";
import { DISPUTED, EXCLUDED, OVERRULED } from "./marker-book.js";

const RULED = { [OVERRULED]: "overruled", [EXCLUDED]: "excluded", [DISPUTED]: "disputed" };
const MOST_H_SCORE = 300;
const [UNSTAINED, DARKEST] = [[238, 242, 248], [92, 44, 8]]; // a score's colour runs from the one to the other
const WHITE_TEXT_FROM = 0.55; // of that way

const COUNTED = { all: "cell", tumor: "tumour cell" };
const CLASS_SOURCES = {
  review: "by a reviewer",
  disputed: "as reviewers are split",
  input: "by its label",
  "other section": "from another section",
  model: "by the model",
  map: "by the map",
};

const figure = (value) => (value === null ? "–" : String(Number(value.toFixed(1))));

export function hasScore({ h_score, positive_percent }) {
  return h_score !== null || positive_percent !== null;
}

export function batchSummary(book, queue) {
  const scores = Float64Array.from(queue.flatMap((core) => book.final(core).h_score ?? [])).sort();
  const median = (scores[(scores.length - 1) >> 1] + scores[scores.length >> 1]) / 2;
  const number = (source) => queue.reduce((sum, core) => sum + (core.ruling?.source === source), 0);
  const ruled = Object.entries(RULED)
    .map(([source, word]) => [number(source), word])
    .filter(([cores]) => cores > 0)
    .map(([cores, word]) => `${cores.toLocaleString("en")} ${word}`);
  const isOneMarker = queue.every((core) => core.marker === queue[0].marker);
  return [
    el("span.batch", {}, count(queue.length, "core"), isOneMarker && scores.length > 0 && `, median H-score ${figure(median)}`),
    ruled.length > 0 && el("span.ruled", {}, ruled.join(", ")),
  ];
}

/** A row of the list. */
export function describeScore(book, core) {
  const final = book.final(core);
  const source = core.ruling?.source;
  const share = final.positive_percent !== null && `${figure(final.positive_percent)}% positive`;
  const state = RULED[source] ?? core.unscored;
  const parts = [book.markers.length > 1 && core.marker.name, core.status === "control" ? "control" : core.tissue[0], state, share];
  return { title: core.core_id, mark: scoreMark(final.h_score), detail: parts.filter(Boolean).join(" · "), alarm: source === DISPUTED };
}

function scoreMark(hScore) {
  if (hScore === null) return el("i.score.none", {}, "–");
  const way = Math.sqrt(hScore / MOST_H_SCORE); // most cores score low, and should still differ
  const colour = UNSTAINED.map((from, channel) => Math.round(from + way * (DARKEST[channel] - from)));
  const style = { background: `rgb(${colour})`, color: way > WHITE_TEXT_FROM ? "#ffffff" : "#1d232a" };
  return el("i.score", { style, title: "H-score" }, Math.round(hScore));
}

export function scoreFacts(book, core) {
  const answers = book.answers(core);
  const said = (answer) => [answer.reviewer, el("b", {}, inWords(answer), answer.comment && el("q", {}, answer.comment))];
  return [
    el("h2", {}, core.core_id),
    core.ruling ? ruled(book, core) : measured(book, core),
    answers.length > 0 && el("div.answers", {}, facts(answers.map(said))),
    facts([
      ["Marker", `${core.marker.name}, in the ${core.marker.compartment}`],
      ["Counted", core.counted && count(core.cells, COUNTED[core.counted])],
      ["Tumour by", core.tumor_by],
      ["Patient", core.patient_id],
      ["Cohort", core.cohort],
      ["Class", describeTissue(core.tissue)],
      ["Status", core.status !== "present" && core.status],
      ["Left out", leftOut(core)],
      ["Check", core.score_doubts],
      ["Quality", core.faults.length > 0 && el("div.flags", {}, core.faults.map((fault) => el("span", {}, fault)))],
    ]),
  ];
}

/** The caption of a section beside the others of its punch. */
export function describeSection(book, core) {
  if (core.status === "missing") return "";
  if (!core.marker) return core.tissue[0] ?? "";
  const final = book.final(core);
  return [hasScore(final) && inWords(final), RULED[core.ruling?.source]].filter(Boolean).join(", ") || "no score";
}

function describeTissue([name, source]) {
  return name ? `${name}, ${CLASS_SOURCES[source]}` : "none. Give one under Cores";
}

function leftOut({ pigment_cells, edge_cells }) {
  const parts = [pigment_cells > 0 && `${count(pigment_cells, "cell")} with pigment`, edge_cells > 0 && `${count(edge_cells, "cell")} at a stained edge`];
  return parts.filter(Boolean).join(", ");
}

function inWords({ h_score, positive_percent, excluded }) {
  if (excluded) return "excluded";
  const parts = [h_score !== null && `H-score ${figure(h_score)}`, positive_percent !== null && `${figure(positive_percent)}% positive`];
  return parts.filter(Boolean).join(", ");
}

function figures(pairs) {
  const known = pairs.filter(([, value]) => value !== null);
  return el("div.figures", {}, known.map(([name, value]) => el("div", {}, el("b", {}, value), el("small.quiet", {}, name))));
}

function scorePairs({ h_score, positive_percent }) {
  return [
    ["H-score", h_score === null ? null : figure(h_score)],
    ["Positive", positive_percent === null ? null : `${figure(positive_percent)}%`],
  ];
}

function measured(book, core) {
  if (core.unscored) return el("p.warning.verdict", {}, `No score: ${core.unscored}. You can give it one.`);
  const scores = book.machine(core);
  const area = scores.dab_fraction === null ? null : percent(scores.dab_fraction);
  return figures([...scorePairs(scores), ["Stained area", area]]);
}

/** The reviewers' word stands alone. The machine's figures are told apart from it, as set aside. */
function ruled(book, core) {
  const verdicts = {
    [OVERRULED]: "Overruled. Only the reviewers' figures count.",
    [EXCLUDED]: core.tissue[0] === "exclude" ? "Its class is exclude, so it has no score. Change that under Cores." : "Excluded, so it has no score.",
    [DISPUTED]: "Reviewers are split on excluding it, so it has no score.",
  };
  const machine = core.unscored ? `no score (${core.unscored})` : inWords(book.machine(core));
  return [
    hasScore(core.ruling) && figures(scorePairs(core.ruling)),
    el("p.warning.verdict", {}, verdicts[core.ruling.source]),
    el("small.quiet.aside", {}, `Measured, and not used: ${machine}`),
  ];
}
