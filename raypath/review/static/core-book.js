// The cores with everyone's answers: changing this reviewer's, and keeping up with the others.

import { get, isMine, post, records, session } from "./api.js";
import { count } from "./dom.js";
import { allSaved, History, keepUp, Stored } from "./saving.js";
import { Punches } from "./sections.js";

export const EXCLUDE = "exclude";
export const SPLIT = "uncertain";
export const IN_DOUBT = "in doubt";
const NO_ANSWER = { label: null, comment: "", how: "single" };

/** As `majority` in store/final_classes.py, which a test holds it to. The page must show it before a save has arrived. */
export function majority(labels) {
  const [first, second] = [...Map.groupBy(labels, (label) => label).values()].sort((a, b) => b.length - a.length);
  return first.length === second?.length ? SPLIT : first[0];
}

/**
 * An answer is {reviewer, label, comment, how}, and may have a comment and no label. A core has the server's columns,
 * and: `others`, the other reviewers' answers; `own`, this reviewer's, as it is Stored; `final`, the class of them all;
 * and while a model is being taught, its `guess` for a core that no person has labelled, and whether that is `inDoubt`.
 */
export class CoreBook {
  history = new History();
  onChange = () => {};
  onUndo = () => {}; // gets the first core that was changed back
  onNews = () => {}; // of answers or classes, from the server. Gets whether a model has anything new to learn
  classes = [];
  named = []; // those of the classes that were named in the page
  isTaught = false;
  #cursor = 0;

  static async open() {
    const [table, answers] = await Promise.all([get("cores"), get("answers", { since: 0 })]);
    return new CoreBook(table, answers);
  }

  constructor({ columns, rows, order, fault_columns }, answers) {
    const cores = records({ columns, rows });
    for (const core of cores) Object.assign(core, { final: null, guess: null, inDoubt: false, others: [], own: new Stored(NO_ANSWER) });
    this.present = cores.filter((core) => core.status === "present");
    this.faultColumns = fault_columns;
    this.byId = new Map(cores.map((core) => [core.core_id, core]));
    this.slides = Map.groupBy(cores, (core) => core.slide_id);
    this.punches = new Punches(cores);
    this.predicted = columns.includes("predicted");
    this.#take(answers);
    const split = (core) => Number(core.final === SPLIT);
    this.order = order.map((index) => cores[index]).sort((a, b) => split(b) - split(a));
    const takeNews = (news) => {
      const classes = () => JSON.stringify([this.classes, news.cores.map(({ core_id }) => this.byId.get(core_id).final)]);
      const before = classes();
      this.#take(news);
      const hasChanged = classes() !== before;
      if (hasChanged || news.cores.length) this.onNews(hasChanged);
    };
    this.catchUp = keepUp(() => get("answers", { since: this.#cursor }), takeNews);
  }

  /** The class that a core has now: its reviewers', or else its label, or else the model's. */
  classOf(core) {
    return core.final ?? core.label ?? core.predicted ?? core.guess;
  }

  /** Whether a person has vouched for that class. A model learns from the input's labels too, so there they count. */
  isVouched(core) {
    return Boolean(core.final || (this.isTaught && core.label));
  }

  /** This reviewer's own answer, saved or on its way. */
  mine(core) {
    return core.own.now;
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

  /** The map's class, until a person or a finished model has given one. It is never shown as the core's class. */
  suggestion(core) {
    const isUnclassed = !(core.final ?? core.label ?? core.predicted);
    return isUnclassed && core.expected_label !== SPLIT ? core.expected_label : null;
  }

  /** The class that people gave the punch on its H&E, until one has given this section a class. Several H&Es must agree. */
  classOnHe(core) {
    if (core.final ?? core.label) return null;
    const onHe = this.punches.sections(core).filter((other) => other.is_he && other.status === "present");
    const given = new Set(onHe.map((other) => other.final ?? other.label).filter((label) => label && label !== EXCLUDE));
    const [label] = given;
    return given.size === 1 && this.classes.includes(label) ? label : null;
  }

  isOpen(core) {
    return !this.mine(core).label;
  }

  reasons(core) {
    const contradicts = core.predicted && core.label && ![core.predicted, EXCLUDE].includes(core.label);
    const ours = [core.final === SPLIT && "reviewers are split", contradicts && "model and label differ"];
    if (core.inDoubt && !core.final) ours.push(IN_DOUBT);
    return [...ours, ...(core.reason?.split("; ") ?? [])].filter(Boolean);
  }

  give(core, label) {
    this.#do(label === EXCLUDE ? `excluding ${core.core_id}` : `giving ${label} to ${core.core_id}`, [[core, { label, how: "single" }]]);
  }

  giveAll(cores, label) {
    const changes = cores.map((core) => [core, { label, how: "single" }]);
    this.#do(`giving ${label} to ${count(cores.length, "section")} of ${cores[0].punch_id}`, changes);
  }

  comment(core, comment) {
    this.#do(`commenting on ${core.core_id}`, [[core, { comment }]]);
  }

  acceptPage(cores) {
    const changes = cores.map((core) => [core, { label: this.offer(core), how: "page" }]);
    this.#do(`accepting ${count(cores.length, "core")}`, changes);
  }

  /** What the model that is being taught makes of the present cores. During a check, the server tells nothing. */
  takeGuesses({ stage, classes, guesses, doubts }) {
    this.isTaught = stage === "ready";
    this.present.forEach((core, index) => {
      core.guess = classes?.[guesses[index]] ?? null;
      core.inDoubt = Boolean(doubts?.[index]);
    });
  }

  /** Add a class if `old` is null, remove it if `name` is, and else rename it. Throws what the server refuses. */
  async changeClass(old, name) {
    if (!(await allSaved())) throw new Error("That has to wait until all is saved.");
    await post("class", { old, new: name });
    await this.catchUp();
  }

  /** `changes` are [core, fields] pairs, and make one action. Other fields stay, whatever another tab has made of them. */
  #do(what, changes) {
    const [[first]] = changes;
    const before = changes.map(([core, fields]) => [core, core.own.before(fields)]);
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
    const endings = changes.map(([core, fields]) => core.own.change(fields));
    const vote = () => changes.forEach(([core]) => this.#vote(core));
    vote();
    const answers = changes.map(([{ core_id }, fields]) => ({ core_id, ...fields }));
    const ended = (answer) => {
      for (const end of endings) end(answer);
      vote();
      this.onChange();
    };
    return { request: () => ["answers", { answers }], ended };
  }

  #vote(core) {
    const labels = this.answers(core).flatMap(({ label }) => label ?? []);
    core.final = labels.length ? majority(labels) : null;
  }

  #take({ cursor, cores, classes, named }) {
    if (cursor < this.#cursor) return; // a later reading has overtaken it
    this.#cursor = cursor;
    this.classes = classes.map(([name]) => name);
    this.named = named;
    this.colours = new Map([...classes, [EXCLUDE, "#59636e"], [SPLIT, "#ffffff"]]);
    for (const { core_id, by } of cores) {
      const core = this.byId.get(core_id);
      core.others = by.filter((answer) => !isMine(answer));
      core.own.saved = by.find(isMine) ?? NO_ANSWER;
      this.#vote(core);
    }
  }
}
