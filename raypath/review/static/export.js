// The Export button.

import { address, post } from "./api.js";
import { button, dialog, el } from "./dom.js";
import { allSaved } from "./saving.js";

const EXPORTS = {
  "labels.csv": "for train --labels and evaluate --truth; it holds no unreviewed prediction",
  "map.xlsx": "each slide's map, with the final class in each cell",
  "patients.csv": "each patient, over their cores or biopsies",
  "patients.xlsx": "the same, for Excel",
  "patients_long.csv": "the same, with a row for each patient, marker and class",
  "qupath.zip": "each slide's TMA grid for QuPath, with these scores",
  "final.csv": "every core, with its final result and who gave it",
  "refused.csv": "earlier answers whose cores have changed",
  "corrections.csv": "for --corrections",
  "scores.csv": "each biopsy's sizes after correction, and how much of it was reviewed",
};
// These are of use only where they lie, so they are no downloads.
const FOR_COMMANDS = {
  annotations: "the reviewed outlines, as GeoJSON for each slide",
  "manifest.csv": "the reviewed slides, for run tile",
  "recipe.yaml": "the model's classes and resolution",
};

function describeFile(name) {
  if (name in FOR_COMMANDS) return el("li", {}, el("b", {}, name), ` ${FOR_COMMANDS[name]}`);
  return el("li", {}, el("a", { href: address("download", { name }) }, name), ` ${EXPORTS[name]}`);
}

export async function exportAll() {
  if (!(await allSaved())) return;
  const done = await post("export", {});
  const node = dialog(
    "Exported",
    el("p", {}, done.summary),
    done.notes.map((note) => el("p.warning", {}, note)),
    el("ul", {}, done.files.map(describeFile)),
    el("p.quiet", {}, `They are in ${done.folder}`),
    done.commands.length > 0 && el("p", {}, "To train the model on these corrections, run:"),
    done.commands.map((words) => el("code", {}, words)),
    button("", "Close", () => node.close()),
  );
}
