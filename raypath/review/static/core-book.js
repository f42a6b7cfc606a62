// The cores with everyone's answers: changing this reviewer's, and keeping up with the others.

import { get, session } from "./api.js";
import { count } from "./dom.js";
import { History } from "./saving.js";

export const EXCLUDE = "exclude";
export const SPLIT = "uncertain";
const NO_ANSWER = { label: null, comment: "", how: "single" };
const POLL_MS = 4000;

/**
 * An answer is {reviewer, label, comment, how}, and may have a comment and no label. A core has the server's columns,
 * and: `others`, the other reviewers' answers; `saved` and `unsaved`, this reviewer's; and `final`, the class of them all.
 */
export class CoreBook {
  history = new History();
  onChange = () => {};
  onUndo = () => {}; // gets the first core that was changed back
  #cursor = 0;
  #saves = 0;

  static async open(classes) {
    const [table, answers] = await Promise.all([get("cores"), get("answers", { since: 0 })]);
    return new CoreBook(classes, table, answers);
  }

  constructor(classes, { columns, rows, order }, answers) {
    this.classes = classes.map(([name]) => name);
    this.colours = new Map([...classes, [EXCLUDE, "#59636e"], [SPLIT, "#ffffff"]]);
    const cores = rows.map((row) => {
      const core = { final: null, others: [], saved: NO_ANSWER, unsaved: [] };
      columns.forEach((name, index) => (core[name] = row[index]));
      return core;
    });
    this.byId = new Map(cores.map((core) => [core.core_id, core]));
    this.slides = Map.groupBy(cores, (core) => core.slide_id);
    this.predicted = columns.includes("predicted");
    this.#take(answers);
    const split = (core) => Number(core.final === SPLIT);
    this.order = order.map((index) => cores[index]).sort((a, b) => split(b) - split(a));
    setTimeout(() => this.#poll(), POLL_MS);
  }

  /** The class that a core has now: its reviewers', or else its label, or else the model's. */
  classOf(core) {
    return core.final ?? core.label ?? core.predicted ?? null;
  }

  /** This reviewer's own answer, saved or on its way. */
  mine(core) {
    return core.unsaved.at(-1) ?? core.saved;
  }

  /** Everyone's answers, with this reviewer's last. */
  answers(core) {
    const mine = { ...this.mine(core), reviewer: session.reviewer };
    return mine.label || mine.comment ? [...core.others, mine] : core.others;
  }

  /** What accepting the core would answer; null if it has no class to accept. */
  offer(core) {
    const label = this.mine(core).label ?? this.classOf(core);
    return this.classes.includes(label) || label === EXCLUDE ? label : null;
  }

  isOpen(core) {
    return !this.mine(core).label;
  }

  reasons(core) {
    const contradicts = core.predicted && core.label && ![core.predicted, EXCLUDE].includes(core.label);
    const ours = [core.final === SPLIT && "reviewers are split", contradicts && "model and label differ"];
    return [...ours, ...(core.reason?.split("; ") ?? [])].filter(Boolean);
  }

  give(core, label) {
    this.#do(label === EXCLUDE ? `excluding ${core.core_id}` : `giving ${label} to ${core.core_id}`, [[core, { ...this.mine(core), label, how: "single" }]]);
  }

  comment(core, comment) {
    this.#do(`commenting on ${core.core_id}`, [[core, { ...this.mine(core), comment }]]);
  }

  acceptPage(cores) {
    const changes = cores.map((core) => [core, { ...this.mine(core), label: this.offer(core), how: "page" }]);
    this.#do(`accepting ${count(cores.length, "core")}`, changes);
  }

  /** `changes` are [core, answer] pairs, and make one action. */
  #do(what, changes) {
    const [[first]] = changes;
    const before = changes.map(([core]) => [core, this.mine(core)]);
    this.history.do({
      ...this.#change(changes),
      what,
      subject: first.core_id,
      inverse: () => this.#change(before),
      show: () => this.onUndo(first),
    });
  }

  /** Shows the answers at once, and gives what saves them. */
  #change(changes) {
    for (const [core, answer] of changes) {
      core.unsaved.push(answer);
      this.#vote(core);
    }
    const answers = changes.map(([{ core_id }, { label, comment, how }]) => ({ core_id, label, comment, how }));
    const ended = (answer) => {
      this.#saves += 1;
      for (const [core] of changes) {
        const sent = core.unsaved.shift();
        if (answer !== undefined) core.saved = sent;
        this.#vote(core);
      }
      this.onChange();
    };
    return { request: () => ["answers", { answers }], ended };
  }

  /** The commonest label, as in the exports. It is worked out here too, since it must not wait for a save. */
  #vote(core) {
    const labels = this.answers(core).flatMap(({ label }) => label ?? []);
    const [first, second] = [...Map.groupBy(labels, (label) => label).values()].sort((a, b) => b.length - a.length);
    if (!first) core.final = null;
    else core.final = first.length === second?.length ? SPLIT : first[0];
  }

  async #poll() {
    const savesBefore = this.#saves;
    const answers = await get("answers", { since: this.#cursor }).catch(() => null); // the frame says what is wrong
    // What was read before a save ended may be older than that save.
    if (answers?.cursor > this.#cursor && savesBefore === this.#saves) {
      this.#take(answers);
      this.onChange();
    }
    setTimeout(() => this.#poll(), POLL_MS);
  }

  #take({ cursor, cores }) {
    const isMine = ({ reviewer }) => reviewer.toLowerCase() === session.reviewer.toLowerCase();
    this.#cursor = cursor;
    for (const { core_id, by } of cores) {
      const core = this.byId.get(core_id);
      core.others = by.filter((answer) => !isMine(answer));
      core.saved = by.find(isMine) ?? NO_ANSWER;
      this.#vote(core);
    }
  }
}
