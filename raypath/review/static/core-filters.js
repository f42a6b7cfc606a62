// Which cores are in the queue.

import { IN_DOUBT, SPLIT } from "./core-book.js";
import { choicesAmong, Filters } from "./filters.js";

const BY_NO_ONE = "not reviewed";

export class CoreFilters extends Filters {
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
    const reasons = (core) => (book.reasons(core).length ? ["any flag", ...book.reasons(core)] : []);
    const faults = Object.keys(book.faultColumns);
    const isMeasured = (core) => faults.some((fault) => core[book.faultColumns[fault]] !== null);
    const quality = (core) => (core.faults.length ? ["any fault", ...core.faults] : [isMeasured(core) && "no fault"]);
    const fixed = (choices) => () => choices;
    const flags = choicesAmong(book.order, reasons);
    const kinds = [
      ["Slide", "All slides", (core) => [core.slide_id]],
      ["Class", "All classes", (core) => [book.classOf(core) ?? "no class"], () => [...book.colours.keys(), "no class"]],
      ["Cohort", "All cohorts", (core) => [core.cohort]],
      ["Reason", "Any reason", reasons, () => (book.isTaught ? [...flags, IN_DOUBT] : flags)],
      ["Quality", "Any quality", quality, fixed(book.order.some(isMeasured) ? ["any fault", ...faults, "no fault"] : [])],
      ["State", "Any state", statesOf, fixed(Object.keys(states))],
    ];
    super(book.order, kinds, changed);
    this.book = book;
    this.state = this.filters.at(-1).list;
  }

  /** Whether the queue leads to this core. Reviewers who share out the unreviewed cores pass those that another has done. */
  awaits(core) {
    return this.state.value === BY_NO_ONE ? !core.final : this.book.isOpen(core);
  }
}
