// The cores with everyone's answers: saving, undoing, and keeping up with other reviewers.

import { get, save, session } from "./api.js";
import { unsaved } from "./notices.js";

export const EXCLUDE = "exclude";
export const SPLIT = "uncertain";
const POLL_MS = 4000;

/** A core has the server's columns; `final` and `by` once it is answered; and `sending` while an answer is on its way. */
export class CoreBook {
  onChange = () => {};
  #cursor = 0;
  #history = [];

  static async open(classes) {
    const [table, answers] = await Promise.all([get("cores"), get("answers", { since: 0 })]);
    return new CoreBook(classes, table, answers);
  }

  constructor(classes, { columns, rows, order }, answers) {
    this.classes = classes.map(([name]) => name);
    this.colours = new Map([...classes, [EXCLUDE, "#59636e"], [SPLIT, "#ffffff"]]);
    const cores = rows.map((row) => {
      const core = { final: null, by: [], sending: [] };
      columns.forEach((name, index) => (core[name] = row[index]));
      return core;
    });
    this.byId = new Map(cores.map((core) => [core.core_id, core]));
    this.slides = Map.groupBy(cores, (core) => core.slide_id);
    this.predicted = columns.includes("predicted");
    this.#take(answers);
    const split = (core) => Number(core.final === SPLIT);
    this.order = order.map((index) => cores[index]).sort((a, b) => split(b) - split(a));
    setInterval(() => this.#refresh(), POLL_MS);
  }

  /** The class that a core has now: its reviewers', or else its label, or else the model's. */
  classOf(core) {
    return core.final ?? core.label ?? core.predicted ?? null;
  }

  /** This reviewer's own answer, saved or on its way. */
  mine(core) {
    const [, label = null, comment = ""] =
      core.by.find(([name]) => name.toLowerCase() === session.reviewer.toLowerCase()) ?? [];
    return core.sending.at(-1) ?? { label, comment };
  }

  /** What accepting the core would answer; null if it has no class to accept. */
  offer(core) {
    const label = this.mine(core).label ?? this.classOf(core);
    return this.classes.includes(label) || label === EXCLUDE ? label : null;
  }

  isOpen(core) {
    return !this.mine(core).label && (!core.final || core.final === SPLIT);
  }

  reasons(core) {
    const contradicts = core.predicted && core.label && ![core.predicted, EXCLUDE].includes(core.label);
    const ours = [core.final === SPLIT && "reviewers are split", contradicts && "model and label differ"];
    return [...ours, ...(core.reason?.split("; ") ?? [])].filter(Boolean);
  }

  /** Save [core, {label, comment}] pairs as one step. Resolves to whether they were saved. */
  async answer(pairs, how) {
    const step = pairs.map(([core]) => [core, this.mine(core)]);
    this.#history.push(step);
    const saved = await this.#send(pairs, how);
    if (!saved) this.#history = this.#history.filter((other) => other !== step);
    return saved;
  }

  /** Take back the last step, and give its first core. */
  undo() {
    const step = this.#history.pop();
    if (step) this.#send(step, "undo").then((saved) => saved || this.#history.push(step));
    return step?.[0][0];
  }

  async #send(pairs, how) {
    for (const [core, answer] of pairs) core.sending.push(answer);
    const answers = pairs.map(([core, answer]) => ({ core_id: core.core_id, ...answer, how }));
    try {
      await save("answers", { answers });
      await this.#refresh();
      return true;
    } catch (error) {
      unsaved(answers[0].core_id + (answers.length > 1 ? " and its page" : ""), error);
      return false;
    } finally {
      for (const [core] of pairs) core.sending.shift();
      this.onChange();
    }
  }

  async #refresh() {
    const answers = await get("answers", { since: this.#cursor }).catch(() => null); // saving says what is wrong
    if (answers?.cursor > this.#cursor) {
      this.#take(answers);
      this.onChange();
    }
  }

  #take({ cursor, cores }) {
    this.#cursor = cursor;
    for (const { core_id, final, by } of cores) Object.assign(this.byId.get(core_id), { final, by });
  }
}
