// The Apply button: running the job with the review's corrections, and following it.

import { get, post } from "./api.js";
import { button, count, dialog, el, fill } from "./dom.js";
import { allSaved } from "./saving.js";

const ASK_EVERY_MS = 500;

export async function applyCorrections() {
  if (!(await allSaved())) return;
  await post("apply", {});
  await followJob();
}

/** Covers the page until the job ends, and then loads the new results. */
export async function followJob() {
  const content = el("div.stack");
  const node = dialog("Applying the corrections", content);
  node.onclose = () => node.showModal(); // Escape must not hide a job that runs
  const started = Date.now();
  let job = await get("apply");
  while (job.state === "running") {
    fill(content, progressOf(job, started));
    await new Promise((wake) => setTimeout(wake, ASK_EVERY_MS));
    job = await get("apply");
  }
  if (job.state === "finished") return location.reload();
  const tryAgain = async () => {
    await post("apply", {}).catch(() => {}); // the page that loads says why
    location.reload();
  };
  fill(
    content,
    el("p.warning", {}, "The job did not finish. The corrections are kept."),
    el("pre", {}, job.lines.join("\n")),
    el("details", {}, el("summary", {}, "Its command"), el("code", {}, job.command)),
    el("div.below", {}, button("", "Try again", tryAgain), button("", "Close", () => location.reload())),
  );
}

function progressOf({ done, slides }, started) {
  const state = slides ? `${done} of ${count(slides, "slide")} done` : "Starting the job";
  return [
    el("p", {}, `${state} · ${Math.round((Date.now() - started) / 1000)} s`),
    el("progress", slides ? { max: slides, value: done } : {}),
    el("p.quiet", {}, "Only the slides that change are done again. The page then loads the new results."),
  ];
}
