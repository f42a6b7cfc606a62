// Which cores are in the queue.

import { SPLIT } from "./core-book.js";
import { el, select } from "./dom.js";

const MOST_CHOICES = 2000; // past this, as with one image to a core, a list is of no use
const BY_NO_ONE = "not reviewed";

export class CoreFilters {
  /** `changed` is called when the user sets one. */
  constructor(book, changed) {
    const states = {
      [BY_NO_ONE]: (core) => !core.final,
      "not reviewed by me": (core) => book.isOpen(core),
      reviewed: (core) => core.final && core.final !== SPLIT,
      disputed: (core) => core.final === SPLIT,
      commented: (core) => book.answers(core).some(({ comment }) => comment),
    };
    const statesOf = (core) => Object.keys(states).filter((name) => states[name](core));
    const found = (values) => [...new Set(book.order.flatMap(values))].filter(Boolean).sort();
    this.book = book;
    this.filters = [
      ["Slide", "All slides", (core) => [core.slide_id]],
      ["Class", "All classes", (core) => [book.classOf(core) ?? "no class"], [...book.colours.keys(), "no class"]],
      ["Cohort", "All cohorts", (core) => [core.cohort]],
      ["Reason", "Any reason", (core) => (book.reasons(core).length ? ["any flag", ...book.reasons(core)] : [])],
      ["State", "Any state", statesOf, Object.keys(states)],
    ].map(([label, all, values, choices = found(values)]) => {
      const list = select(label, [["", all], ...choices.slice(0, MOST_CHOICES).map((name) => [name, name])], changed);
      list.hidden = !choices.length || choices.length > MOST_CHOICES;
      return { list, values };
    });
    const lists = this.filters.map(({ list }) => list);
    this.state = lists.at(-1);
    this.root = el("div.filters", {}, lists);
  }

  queue() {
    const set = this.filters.filter(({ list }) => list.value).map(({ list, values }) => [list.value, values]);
    return this.book.order.filter((core) => set.every(([value, values]) => values(core).includes(value)));
  }

  /** Whether the queue leads to this core. Reviewers who share out the unreviewed cores pass those that another has done. */
  awaits(core) {
    return this.state.value === BY_NO_ONE ? !core.final : this.book.isOpen(core);
  }
}
