// Which cores are in the queue.

import { IN_DOUBT, SPLIT } from "./core-book.js";
import { el, fill, select } from "./dom.js";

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
    const reasons = (core) => (book.reasons(core).length ? ["any flag", ...book.reasons(core)] : []);
    const faults = Object.keys(book.faultColumns);
    const isMeasured = (core) => faults.some((fault) => core[book.faultColumns[fault]] !== null);
    const quality = (core) => (core.faults.length ? ["any fault", ...core.faults] : [isMeasured(core) && "no fault"]);
    const fixed = (choices) => () => choices;
    const flags = found(reasons);
    this.book = book;
    this.filters = [
      ["Slide", "All slides", (core) => [core.slide_id]],
      ["Class", "All classes", (core) => [book.classOf(core) ?? "no class"], () => [...book.colours.keys(), "no class"]],
      ["Cohort", "All cohorts", (core) => [core.cohort]],
      ["Reason", "Any reason", reasons, () => (book.isTaught ? [...flags, IN_DOUBT] : flags)],
      ["Quality", "Any quality", quality, fixed(book.order.some(isMeasured) ? ["any fault", ...faults, "no fault"] : [])],
      ["State", "Any state", statesOf, fixed(Object.keys(states))],
    ].map(([label, all, values, choices = fixed(found(values))]) => {
      return { list: select(label, [["", all]], changed), values, choices, offered: null };
    });
    const lists = this.filters.map(({ list }) => list);
    this.state = lists.at(-1);
    this.root = el("div.filters", {}, lists);
    this.renew();
  }

  get isSet() {
    return this.filters.some(({ list }) => list.value);
  }

  /** Offer the choices that there are now, as after a class was named. Gives whether one that was set has gone. */
  renew() {
    let hasGone = false;
    for (const filter of this.filters) {
      const { list } = filter;
      const choices = filter.choices();
      if (String(choices) === filter.offered) continue;
      filter.offered = String(choices);
      const chosen = list.value;
      const options = choices.slice(0, MOST_CHOICES).map((value) => el("option", { value }, value));
      fill(list, list.options[0], options);
      list.hidden = !choices.length || choices.length > MOST_CHOICES;
      list.value = choices.includes(chosen) ? chosen : "";
      hasGone ||= list.value !== chosen;
    }
    return hasGone;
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
