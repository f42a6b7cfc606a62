// What the page says of a slide whose regions are being corrected.

import { isMine } from "./api.js";
import { callOf, flagsOf } from "./biopsy-facts.js";
import { button, count, el, facts, swatch } from "./dom.js";
import { boxesMeet } from "./outlines.js";
import { CHECKED, DRAWN, REGION } from "./region-book.js";
import { CHECKED_COLOUR, colourOfClass, DISPUTED_COLOUR, nameOf, REJECTED_COLOUR } from "./region-drawing.js";

const MOST_LISTED = 100;

/** A row of the list. */
export function describeSlide(slide) {
  const { slide_id: title, needs_review, progress } = slide;
  if (progress.is_disputed) return { title, detail: "reviewers disagree", alarm: true, mark: el("i.dot.alarm", {}, "≠") };
  if (progress.is_checked) return { title, detail: "checked", done: true, mark: el("i.dot.checked", {}, "✓") };
  const detail = [`model: ${callOf(slide)}`, progress.answers && count(progress.answers, "answer")].filter(Boolean).join(" · ");
  if (needs_review) return { title, detail, mark: el("i.dot.alarm", {}, "!") };
  return { title, detail, mark: slide.positive ? el("i.dot.positive", {}, "+") : el("i.dot") };
}

export function describeProgress({ slides, regionCount }) {
  const answers = slides.reduce((sum, { progress }) => sum + progress.answers, 0);
  const checked = slides.filter(({ progress }) => progress.is_checked).length;
  return [
    el("span", {}, `${count(regionCount, "region")}, ${count(answers, "answer")}`),
    el("span", {}, `${checked} of ${count(slides.length, "slide")} checked whole`),
  ];
}

/** What declaring an area checked means. `regions` are the model's that reach into it. */
export function whatCheckingMeans(book, regions) {
  const open = regions.filter((region) => !region.is_near_miss && !book.isSettled(region, "anyone"));
  const others = book.lacksOtherClasses ? ` These results show only ${book.target}: draw any other class yourself.` : "";
  return `${count(open.length, "unanswered region")} of the model will count as accepted there, and all that has no outline as ${book.background}.${others}`;
}

export function slideFacts(view) {
  const { slide, book, isReady } = view;
  const heading = [el("h2", {}, slide.slide_id), flagsOf(slide), facts([["Patient", slide.patient_id]])];
  if (!isReady) return heading;
  return [heading, sizes(book), key(view), disputes(view), otherAnswers(view), regionList(view)];
}

function sizes({ target, corrections }) {
  const { model, corrected } = corrections.sizes;
  const columns = corrections.answers.length ? [model, corrected] : [model];
  const row = (name, field, words) =>
    columns.some((column) => column[field] !== null) &&
    el("tr", {}, el("th", {}, name), columns.map((column) => el("td", {}, column[field] === null ? "–" : words(column[field]))));
  return el(
    "table.sizes",
    {},
    el("tr", {}, [target, "Model", "Corrected"].slice(0, 1 + columns.length).map((name) => el("th", {}, name))),
    row("Found", "positive", (is) => (is ? "yes" : "no")),
    row("Area", "area_mm2", (area) => `${area.toFixed(3)} mm²`),
    row("Share of tumour", "share_of_tumor", (share) => `${(100 * share).toFixed(1)}%`),
    row("Largest", "largest_mm", (length) => `${length.toFixed(2)} mm`),
  );
}

function key({ annotations }) {
  const marks = [
    [REJECTED_COLOUR, "hatched: rejected"],
    [CHECKED_COLOUR, "frame: checked"],
  ];
  const dashed = annotations?.length ? " Dashed: an annotation." : "";
  return [
    el("small.quiet", {}, `Outlined: the model's. Dotted: it nearly called this. Filled: reviewed.${dashed}`),
    el("small.legend.quiet", {}, marks.map(([colour, text]) => el("span", {}, swatch(colour), text))),
  ];
}

function disputes(view) {
  const { disputed, answers } = view.book.corrections;
  const row = (area) => {
    const near = answers.filter((answer) => answer.how !== CHECKED && boxesMeet(answer.box, area.box));
    const said = [...new Set(near.map(({ reviewer, label }) => `${reviewer}: ${label}`))].join("; ");
    return el("li", { onclick: () => view.look(area.box) }, el("span", {}, swatch(DISPUTED_COLOUR), said));
  };
  return section("Reviewers disagree, so this is not exported", "disputes", disputed, row);
}

/** All answers but those on the model's present regions, the latest first. */
function otherAnswers(view) {
  const { book } = view;
  const row = (answer) => {
    const { how, label, reviewer, is_whole_slide } = answer;
    const words = {
      [CHECKED]: is_whole_slide ? "whole slide checked" : "view checked",
      [DRAWN]: `${label}, drawn`,
      [REGION]: `${label}, from an earlier prediction`,
    };
    const colour = how === CHECKED ? CHECKED_COLOUR : colourOfClass(book, label);
    return el(
      "li",
      {},
      el("span", { onclick: () => view.look(answer.box) }, swatch(colour), words[how]),
      isMine(answer) ? button("", "Remove", () => view.takeBack(answer)) : el("small", {}, reviewer),
    );
  };
  return section("Drawn and checked", "areas", book.answersOn({ region_id: null }).toReversed(), row);
}

function regionList(view) {
  const { book, regions } = view;
  const row = (region) => {
    const said = book.answersOn(region).map((answer) => `${answer.reviewer}: ${verdict(book, region, answer)}`);
    const state = said.join("; ") || (book.isSettled(region, "anyone") ? "within reviewed tissue" : "");
    return el(
      "li",
      { "aria-current": region === view.region, onclick: () => view.pick(region, true) },
      el("span", {}, swatch(book.colours.get(region.name)), nameOf(region), state && el("small.said", {}, state)),
      el("small", {}, `${region.area_mm2.toFixed(4)} mm²`),
    );
  };
  const isListed = (region, index) => index < MOST_LISTED - 1 || region === view.region;
  return section(`${count(regions.length, "region")}, the most doubtful first`, "regions", regions.filter(isListed), row);
}

export function verdict(book, region, { label }) {
  if (label === book.background) return "rejected";
  return label === region.name ? "accepted" : label;
}

function section(title, name, items, row) {
  const rows = items.slice(0, MOST_LISTED).map(row);
  return rows.length > 0 && [el("h3", {}, title), el(`ul.rows.stops.${name}`, {}, rows)];
}
