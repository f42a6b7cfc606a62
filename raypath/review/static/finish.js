// The Finish button: making the model and the results of every core, and saying where they are.

import { page, post } from "./api.js";
import { jobFailure, watchJob } from "./apply.js";
import { button, dialog, el, facts } from "./dom.js";
import { allSaved } from "./saving.js";

/** The review of the results is served beside this one. The query keeps the reviewer's name. */
export function resultsLink(tag, text) {
  return el(tag, { href: page(`finished/${location.search}`) }, text);
}

export async function finish() {
  if (!(await allSaved())) return;
  await post("finish", {});
  const remark = "The model is saved and registered, and every core gets its class.";
  const { job, close } = await watchJob("finish", "Finishing", remark);
  close();
  const back = button("", "Back to teaching", () => node.close());
  const node = job.state === "finished" ? showOutcome(job, back) : showFailure(job, back);
}

function showOutcome({ summary, notes, results, model, model_uri }, back) {
  return dialog(
    "Finished",
    el("p", {}, summary),
    notes.map((note) => el("p.warning", {}, note)),
    facts([
      ["Results", results],
      ["Model", model],
      ["Registered as", model_uri],
    ]),
    el("p.quiet", {}, "In the results, cores.csv gives each core's final_class, and whether a person or the model gave it."),
    el("div.below", {}, resultsLink("a.button.primary", "Look at the results"), back),
  );
}

function showFailure(job, back) {
  return dialog("Not finished", el("p.warning", {}, "The job broke off. All answers are kept."), jobFailure(job), back);
}
