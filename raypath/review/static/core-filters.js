// Which cores are in the queue.

import { el, select } from "./dom.js";

const MOST_CHOICES = 2000; // past this, as with one image to a core, a list is of no use

/** The filters' element, and `queue()` to apply them. `changed` is called when the user sets one. */
export function coreFilters(book, changed) {
  const states = (core) => [core.final ? "reviewed" : "not reviewed", !book.mine(core).label && "not reviewed by me"];
  const found = (values) => [...new Set(book.order.flatMap(values))].filter(Boolean).sort();
  const filters = [
    ["Slide", "All slides", (core) => [core.slide_id]],
    ["Class", "All classes", (core) => [book.classOf(core) ?? "no class"], [...book.colours.keys(), "no class"]],
    ["Cohort", "All cohorts", (core) => [core.cohort]],
    ["Reason", "Any reason", (core) => (book.reasons(core).length ? ["any flag", ...book.reasons(core)] : [])],
    ["State", "Any state", states, ["not reviewed", "not reviewed by me", "reviewed"]],
  ].map(([label, all, values, choices = found(values)]) => {
    const list = select(label, [["", all], ...choices.slice(0, MOST_CHOICES).map((name) => [name, name])], changed);
    list.hidden = !choices.length || choices.length > MOST_CHOICES;
    return { list, values };
  });
  const queue = () => {
    const set = filters.filter(({ list }) => list.value).map(({ list, values }) => [list.value, values]);
    return book.order.filter((core) => set.every(([value, values]) => values(core).includes(value)));
  };
  return {
    root: el(
      "div.filters",
      {},
      filters.map(({ list }) => list),
    ),
    queue,
  };
}
