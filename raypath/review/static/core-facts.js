// What is known of one core: its place, the model's votes and scores, its flags, and the answers so far.

import { el, facts, swatch } from "./dom.js";

export function coreFacts(book, core) {
  const open = book.reasons(core);
  return [
    el("h2", {}, core.core_id),
    open.length > 0 &&
      el(
        "p.flags",
        {},
        open.map((reason) => el("span", {}, reason)),
      ),
    core.predicted && scores(book, core),
    facts([
      ["Confidence", core.confidence?.toFixed(3)],
      ["Patient", core.patient_id],
      ["Cohort", core.cohort],
      ["Label", core.label],
      ["Expected", core.expected_label],
      ["Status", core.status !== "present" && core.status],
      ["Tissue", core.tissue_fraction !== null && `${Math.round(100 * core.tissue_fraction)}% of the core`],
      ...core.by.map(([reviewer, label, comment]) => [reviewer, el("b", {}, label, comment && el("q", {}, comment))]),
    ]),
  ];
}

function scores(book, core) {
  const sampled = core[`us_${book.classes[0]}`] !== null;
  const head = [
    ["Model", "The model's class is bold"],
    ["Tiles", "BP: the tiles that vote for the class"],
    ["Score", "PS: the mean probability over the tiles"],
    sampled && ["Variance", "US: how much the score varies under test-time sampling"],
  ];
  const rows = book.classes.map((name) => {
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
