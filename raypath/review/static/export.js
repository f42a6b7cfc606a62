// The Export button.

import { address, post } from "./api.js";
import { button, dialog, el } from "./dom.js";
import { allSaved } from "./saving.js";

const EXPORTS = {
  "labels.csv": "for train --labels and evaluate --truth; it holds no unreviewed prediction",
  "map.xlsx": "each slide's map, with the final class in each cell",
  "patients.csv": "each patient, over replicate cores",
  "patients.xlsx": "the same, for Excel",
  "patients_long.csv": "the same, with a row for each patient, marker and class",
  "qupath.zip": "each slide's TMA grid for QuPath, with these scores",
  "final.csv": "every core, with its final result and who gave it",
  "refused.csv": "earlier answers whose cores have changed",
  "corrections.csv": "for --corrections",
};

export async function exportAll() {
  if (!(await allSaved())) return;
  const done = await post("export", {});
  const item = (name) => el("li", {}, el("a", { href: address("download", { name }) }, name), ` ${EXPORTS[name]}`);
  const node = dialog(
    "Exported",
    el("p", {}, done.summary),
    done.notes.map((note) => el("p.warning", {}, note)),
    el("ul", {}, done.files.map(item)),
    el("p.quiet", {}, `They are in ${done.folder}`),
    button("", "Close", () => node.close()),
  );
}
