// Following a job that the page has started; and the Apply button, which runs one with the review's corrections.

import { get, post } from "./api.js";
import { button, count, dialog, el, fill } from "./dom.js";
import { allSaved } from "./saving.js";

export const ASK_EVERY_MS = 500;

export async function applyCorrections() {
  if (!(await allSaved())) return;
  await post("apply", {});
  await followJob();
}

/** Covers the page until the job ends, and then loads the new results. */
export async function followJob() {
  const remark = "Only the slides that change are done again. The page then loads the new results.";
  const { job, content } = await watchJob("apply", "Applying the corrections", remark);
  if (job.state === "finished") return location.reload();
  const tryAgain = async () => {
    await post("apply", {}).catch(() => {}); // the page that loads says why
    location.reload();
  };
  fill(
    content,
    el("p.warning", {}, "The job did not finish. The corrections are kept."),
    jobFailure(job),
    el("div.below", {}, button("", "Try again", tryAgain), button("", "Close", () => location.reload())),
  );
}

/** How far a job that runs has come. */
export function jobProgress({ done, slides }, started) {
  const state = slides && `${done} of ${count(slides, "slide")} done`;
  const time = started !== undefined && ` · ${Math.round((Date.now() - started) / 1000)} s`;
  return [el("p", {}, state || "Starting the job", time), el("progress", slides ? { max: slides, value: done } : {})];
}

export function jobFailure({ lines, command }) {
  const details = command && el("details", {}, el("summary", {}, "Its command"), el("code", {}, command));
  return [el("pre", {}, lines.join("\n")), details];
}

/** Covers the page while the job of this name runs. Gives its last state, and the dialog with its content. */
export async function watchJob(name, title, remark) {
  const content = el("div.stack");
  const node = dialog(title, content);
  const remove = node.onclose;
  node.onclose = () => node.showModal(); // Escape must not hide a job that runs
  const started = Date.now();
  const ask = () => get(name).catch((error) => ({ state: "failed", lines: [error.message] }));
  let job = await ask();
  while (job.state === "running") {
    fill(content, jobProgress(job, started), el("p.quiet", {}, remark));
    await new Promise((wake) => setTimeout(wake, ASK_EVERY_MS));
    job = await ask();
  }
  const close = () => Object.assign(node, { onclose: remove }).close();
  return { job, content, close };
}
