// The frame: who is reviewing, which view shows, the keyboard, help and exports.

import { address, allSaved, overview, page, post, session } from "./api.js";
import { biopsiesView } from "./biopsies.js";
import { blindView } from "./blind.js";
import { coresView } from "./cores.js";
import { button, dialog, el, fill, form } from "./dom.js";
import { gridsView } from "./grids.js";
import { notice, report } from "./notices.js";

const VIEWS = {
  cores: ["Cores", coresView],
  grids: ["Grids", gridsView],
  biopsies: ["Biopsies", biopsiesView],
  blind: ["Blind re-evaluation", blindView],
};
const EXPORTS = {
  "labels.csv": "for train --labels and evaluate --truth; it holds no unreviewed prediction",
  "map.xlsx": "each slide's map, with the final class in each cell",
  "patients.csv": "each patient, over replicate cores",
  "final.csv": "every core, its final class and who gave it",
  "refused.csv": "earlier answers whose cores have changed",
  "corrections.csv": "for --corrections",
};

const NAME = `reviewer${location.search}`; // by token, or a name typed for an earlier server would outrank --reviewer

// A view is {root, keys}. A key is {on, label, does, action, repeats}; `action` gets the key that was pressed.
const opened = {};
let active = null;

async function show(run, name) {
  const view = await (opened[name] ??= VIEWS[name][1](run));
  active = view;
  fill(document.getElementById("view"), view.root);
  for (const tab of document.getElementById("tabs").children) tab.ariaCurrent = tab.name === name ? "page" : null;
  history.replaceState(null, "", `#${name}`);
  view.shown?.();
}

function press(event) {
  const typing = event.target.closest("input:not([type=range]), textarea, select, dialog");
  const activating = event.target.closest("button, a") && ["Enter", " "].includes(event.key);
  const sliding = event.target.type === "range" && event.key.startsWith("Arrow");
  const command = event.ctrlKey || event.metaKey;
  if (typing || activating || sliding || event.altKey || !active || (command && event.key !== "z")) return;
  // The digit row counts whatever the layout prints on it.
  const digit = !"+-=?".includes(event.key) && /^Digit(\d)$/.exec(event.code)?.[1];
  const pressed = command ? "u" : digit || (event.key.length === 1 ? event.key.toLowerCase() : event.key);
  const key = pressed === "?" ? { action: help } : active.keys.find(({ on }) => on.includes(pressed));
  if (!key) return;
  event.preventDefault();
  if (key.repeats || !event.repeat) key.action(pressed); // a key held down must not answer for a run of cores
}

function help() {
  const rows = active.keys.map(({ label, does }) => [el("dt", {}, el("kbd", {}, label)), el("dd", {}, does)]);
  const node = dialog(
    "Keys",
    el("dl.keys", {}, rows),
    button("", "Close", () => node.close()),
  );
}

async function exportAll(run) {
  await allSaved();
  const done = await post("export", {});
  const blind = run.views.includes("blind");
  const item = (name) => el("li", {}, el("a", { href: address("download", { name }) }, name), ` ${EXPORTS[name]}`);
  const node = dialog(
    "Exported",
    el("p", {}, done.summary),
    done.notes.map((note) => el("p.warning", {}, note)),
    blind
      ? el("p", {}, "The files give away the answers, so this page does not show them.")
      : el("ul", {}, done.files.map(item)),
    el("p.quiet", {}, `They are in ${done.folder}`),
    button("", "Close", () => node.close()),
  );
}

function askName() {
  return new Promise((resolve) => {
    const name = el("input", { "aria-label": "Your name", required: true, maxLength: 100, pattern: ".*\\S.*" });
    const take = () => {
      sessionStorage[NAME] = name.value.trim().replace(/\s+/g, " ");
      node.close();
      resolve(sessionStorage[NAME]);
    };
    const why = el("p.quiet", {}, "It is saved with each answer. Use the same name to carry on where you stopped.");
    const node = dialog("Who is reviewing?", why, form(take, name, el("button.primary", {}, "Start")));
    node.addEventListener("close", () => sessionStorage[NAME] || resolve(askName()));
  });
}

async function start() {
  const run = await overview();
  const answers = run.views.some((name) => name !== "biopsies");
  session.version = run.version;
  document.title = `${run.title} · raypath review`;
  document.getElementById("title").textContent = run.title;
  run.notes.forEach((text, index) => notice(index, text));
  const reportLink = (tag, text) => el(tag, { href: page("report.html"), target: "_blank" }, text);
  if (!run.views.length) {
    const parts = [
      el("h1", {}, run.summary),
      el("p", {}, run.pointer),
      reportLink("a.button.primary", "Open the report"),
    ];
    return fill(document.getElementById("view"), el("section.alone", {}, parts));
  }
  session.reviewer = sessionStorage[NAME] || run.reviewer || (answers ? await askName() : "viewer");
  const rename = () => askName().then(() => location.reload());
  fill(
    document.getElementById("actions"),
    answers && button("", session.reviewer, rename, { title: "Change the reviewer", id: "reviewer" }),
    !run.views.includes("blind") && reportLink("a.button", "Report"),
    answers && button("", "Export", () => exportAll(run).catch(report)),
    button("?", "Keys", help),
  );
  const tab = (name) => button("", VIEWS[name][0], () => show(run, name).catch(report), { name });
  fill(
    document.getElementById("tabs"),
    Object.keys(VIEWS)
      .filter((name) => run.views.includes(name))
      .map(tab),
  );
  addEventListener("keydown", press);
  return show(run, run.views.find((name) => `#${name}` === location.hash) ?? run.views[0]);
}

start().catch(report);
