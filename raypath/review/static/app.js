// The frame: who is reviewing, which view shows, and the server's notes.

import { get, overview, page, session } from "./api.js";
import { followJob } from "./apply.js";
import { biopsiesView } from "./biopsies.js";
import { blindView } from "./blind.js";
import { coresView } from "./cores.js";
import { button, el, fill } from "./dom.js";
import { exportAll } from "./export.js";
import { report, reporting } from "./faults.js";
import { gridsView } from "./grids.js";
import { listen, showKeys } from "./keys.js";
import { markersView } from "./markers.js";
import { changeName, findName, joinBlindStudy } from "./names.js";
import { clear, notice } from "./notices.js";
import { correctingView } from "./region-view.js";

const VIEWS = {
  markers: ["Markers", markersView],
  cores: ["Cores", coresView],
  grids: ["Grids", gridsView],
  correcting: ["Biopsies", correctingView],
  cutoff: ["Cut-off", biopsiesView],
  biopsies: ["Biopsies", biopsiesView],
  blind: ["Blind re-evaluation", blindView],
};
const NOTES_EVERY_MS = 4000;

// A view is {root, keys, shown}. `shown` is called each time that it comes on screen.
const opened = {};
let wanted = null;
let active = null;

async function show(run, name) {
  wanted = name;
  active = null; // keys must not go to a view that the user has left
  for (const tab of document.getElementById("tabs").children) tab.ariaCurrent = tab.name === name ? "page" : null;
  history.replaceState(null, "", `#${name}`);
  const view = await reporting("view", (opened[name] ??= VIEWS[name][1](run)));
  if (!view) delete opened[name];
  if (name !== wanted) return;
  fill(document.getElementById("view"), view?.root);
  active = view;
  view?.shown();
}

/** Each note shows while the server has it. One that was closed stays so until it has gone and come again. */
async function followNotes(before = []) {
  const notes = (await reporting("notes", get("notes"))) ?? before;
  for (const text of before) if (!notes.includes(text)) clear(text);
  for (const text of notes) if (!before.includes(text)) notice(text, text);
  setTimeout(followNotes, NOTES_EVERY_MS, notes);
}

function reportLink(tag, text) {
  return el(tag, { href: page("report.html"), target: "_blank" }, text);
}

function showActions(run) {
  const isBlind = run.views.includes("blind");
  const takesAnswers = run.views.some((name) => name !== "biopsies");
  const name = run.reviewer
    ? el("b", { id: "reviewer" }, run.reviewer)
    : button("", session.reviewer, changeName, { title: "Change the reviewer", id: "reviewer" });
  fill(
    document.getElementById("actions"),
    location.pathname !== "/" && el("a.button", { href: `/${location.search}#cores` }, "Back to teaching"),
    takesAnswers && name,
    !isBlind && reportLink("a.button", "Report"),
    takesAnswers && !isBlind && button("", "Export", () => reporting("export", exportAll())),
    button("?", "Keys", () => showKeys(active?.keys ?? [])),
  );
}

async function start() {
  const run = await overview();
  session.version = run.version;
  document.title = `${run.title} · raypath review`;
  document.getElementById("title").textContent = `Folder: ${run.title}`;
  if (!run.views.length) {
    const link = reportLink("a.button.primary", "Open the report");
    const pointer = el("section.alone", {}, el("h1", {}, run.summary), el("p", {}, run.pointer), link);
    return fill(document.getElementById("view"), pointer);
  }
  if (run.views.includes("blind") && !run.reviewer) return joinBlindStudy();
  session.reviewer = await findName(run);
  if (run.applying) return followJob();
  showActions(run);
  const tabs = Object.keys(VIEWS).filter((name) => run.views.includes(name));
  const tab = (name) => button("", VIEWS[name][0], () => show(run, name), { name });
  fill(document.getElementById("tabs"), tabs.map(tab));
  listen(() => active?.keys ?? []);
  followNotes();
  return show(run, run.views.find((name) => `#${name}` === location.hash) ?? run.views[0]);
}

start().catch((error) => report("start", error));
