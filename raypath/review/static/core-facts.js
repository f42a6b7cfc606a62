// What the Cores view says: of the queue, of a core in its list, and of the core that shows.

import { SPLIT } from "./core-book.js";
import { dot } from "./core-map.js";
import { count, el, facts, percent, swatch } from "./dom.js";

/** This reviewer's own count, and then everyone's, which is the export's. */
export function queueProgress(book, queue) {
  const number = (test) => queue.reduce((sum, core) => sum + Boolean(test(core)), 0);
  const mine = number((core) => !book.isOpen(core));
  const disputed = number((core) => core.final === SPLIT);
  const reviewed = number((core) => core.final) - disputed;
  const isShared = queue.some((core) => core.others.length);
  const dispute = disputed > 0 && [", ", el("b.alarming", {}, `${disputed.toLocaleString("en")} disputed`)];
  return [
    el("span.mine", {}, `${mine.toLocaleString("en")} of ${count(queue.length, "core")} reviewed by you`),
    el("progress", { max: queue.length || 1, value: mine }),
    isShared && el("span.all", {}, `By all: ${reviewed.toLocaleString("en")} reviewed`, dispute),
  ];
}

/** A row of the list. */
export function describeCore(book, core) {
  const row = { title: core.core_id, mark: dot(book, core) };
  const votes = book.answers(core).flatMap(({ label }) => label ?? []);
  if (core.final === SPLIT) return { ...row, detail: `disputed: ${votes.join(", ")}`, alarm: true };
  const done = !book.isOpen(core);
  const doubt = book.reasons(core).join(", ") || (core.predicted && `confidence ${core.confidence?.toFixed(2)}`);
  const state = votes.length ? `by ${count(votes.length, "other")}` : doubt;
  const detail = [book.classOf(core) ?? "no class", done ? "✓" : state].filter(Boolean).join(" · ");
  return { ...row, detail, done };
}

/** The caption of a section beside the others of its punch. */
export function describeSection(book, core) {
  if (core.status === "missing") return "";
  const name = core.final === SPLIT ? "disputed" : (book.classOf(core) ?? "no class");
  const isOfModel = !(core.final ?? core.label) && book.classOf(core);
  return `${name}${isOfModel ? " (model)" : ""}${book.isOpen(core) ? "" : " ✓"}`;
}

export function coreFacts(book, core) {
  const open = book.reasons(core);
  const answers = book.answers(core);
  const said = ({ reviewer, label, comment }) => [reviewer, el("b", {}, label, comment && el("q", {}, comment))];
  return [
    el("h2", {}, core.core_id),
    open.length > 0 &&
      el(
        "p.flags",
        {},
        open.map((reason) => el("span", {}, reason)),
      ),
    answers.length > 0 && el("div.answers", {}, facts(answers.map(said))),
    core.predicted && scores(book, core),
    facts([
      ["Confidence", core.confidence?.toFixed(3)],
      ["Model", !book.isVouched(core) && core.guess],
      ["Map", core.expected_label],
      ["Patient", core.patient_id],
      ["Punch", book.punches.sections(core).length > 1 && core.punch_id],
      ["Stain", core.stain],
      ["Cohort", core.cohort],
      ["Label", core.label],
      ["Status", core.status !== "present" && core.status],
      ["Tissue", core.tissue_fraction !== null && `${percent(core.tissue_fraction)} of the core`],
      ["Quality", quality(book, core)],
    ]),
  ];
}

/** Each fault that passes its limit, with its share of the core. Null if the core was not measured. */
function quality({ faultColumns }, core) {
  if (Object.values(faultColumns).every((column) => core[column] === null)) return null;
  const share = (fault) => (faultColumns[fault] ? ` ${percent(core[faultColumns[fault]])}` : "");
  const faults = core.faults.map((fault) => el("span", {}, fault + share(fault)));
  return faults.length ? el("div.flags", {}, faults) : "no fault found";
}

function scores(book, core) {
  const classes = book.classes.filter((name) => typeof core[`ps_${name}`] === "number");
  const sampled = core[`us_${classes[0]}`] !== null;
  const head = [
    ["Model", "The model's class is bold"],
    ["Tiles", "BP: the tiles that vote for the class"],
    ["Score", "PS: the mean probability over the tiles"],
    sampled && ["Variance", "US: how much the score varies under test-time sampling"],
  ];
  const rows = classes.map((name) => {
    const [colour, score] = [book.colours.get(name), core[`ps_${name}`]];
    const bar = el("span.bar", {}, el("i", { style: { width: `${100 * score}%`, background: colour } }));
    const cells = [[swatch(colour), name], core[`bp_${name}`], [score.toFixed(2), bar]];
    if (sampled) cells.push(core[`us_${name}`].toFixed(4));
    return el(
      name === core.predicted ? "tr.called" : "tr",
      {},
      cells.map((cell) => el("td", {}, cell)),
    );
  });
  return el(
    "table",
    {},
    el(
      "tr",
      {},
      head.filter(Boolean).map(([text, title]) => el("th", { title }, text)),
    ),
    rows,
  );
}
