// Lists that each choose some of the cores.

import { el, fill, select } from "./dom.js";

const MOST_CHOICES = 2000; // past this, as with one image to a core, a list is of no use

export function choicesAmong(cores, values) {
  return [...new Set(cores.flatMap(values))].filter(Boolean).sort();
}

export class Filters {
  /**
   * Each of `kinds` is [label, the text for all, values, choices]. `values(core)` gives the choices that a core falls
   * under. Without `choices()`, all are offered that the cores have at first. `changed` is called when the user sets one.
   */
  constructor(cores, kinds, changed) {
    this.cores = cores;
    this.filters = kinds.map(([label, all, values, choices]) => {
      const found = choices ? null : choicesAmong(cores, values);
      return { list: select(label, [["", all]], changed), values, choices: choices ?? (() => found), offered: null };
    });
    this.root = el("div.filters", {}, this.filters.map(({ list }) => list));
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
    return this.cores.filter((core) => set.every(([value, values]) => values(core).includes(value)));
  }
}
