// Asking who is reviewing, where the link does not say.

import { post, session } from "./api.js";
import { dialog, el, form } from "./dom.js";
import { recall, remember } from "./memory.js";
import { allSaved } from "./saving.js";

const WHY = "It is saved with each answer. Use the same name to carry on where you stopped.";

export async function findName(run) {
  const takesAnswers = run.views.some((name) => name !== "biopsies");
  if (run.reviewer || !takesAnswers) return run.reviewer ?? "viewer";
  if (!recall("reviewer")) await askName(WHY, (name) => remember("reviewer", name));
  return recall("reviewer");
}

export async function changeName() {
  if (!(await allSaved())) return;
  await askName(WHY, (name) => remember("reviewer", name));
  location.reload();
}

/** The link that asks for a name shows no readings. It leads each new reader to a link of their own. */
export function joinBlindStudy() {
  const why = "You then get a link of your own. Keep it to carry on later, and give it to no one.";
  return askName(why, async (reviewer) => {
    const { token } = await post("join", { reviewer });
    location.replace(`/?token=${token}`);
  });
}

/** Resolves once `take(name)` has not thrown. Escape closes it only if the page has a name already. */
function askName(why, take) {
  return new Promise((resolve) => {
    const name = el("input", { "aria-label": "Your name", required: true, maxLength: 100, pattern: ".*\\S.*" });
    const refusal = el("p.warning", { hidden: true });
    const submit = async () => {
      try {
        await take(name.value.trim().replace(/\s+/g, " "));
        node.close("taken");
        resolve();
      } catch (error) {
        Object.assign(refusal, { textContent: error.message, hidden: false });
      }
    };
    const start = form(submit, name, el("button.primary", {}, "Start"));
    const node = dialog("Who is reviewing?", el("p.quiet", {}, why), start, refusal);
    node.addEventListener("close", () => {
      if (node.returnValue !== "taken" && !session.reviewer) resolve(askName(why, take));
    });
  });
}
