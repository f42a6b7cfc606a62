// The cores of `run ihc` with their scores: the machine's under the thresholds on the sliders, and the reviewers'.

import { get, isMine, records, session } from "./api.js";
import { reporting } from "./faults.js";
import { History, keepUp, Stored } from "./saving.js";
import { Punches } from "./sections.js";

export const [OVERRULED, EXCLUDED, DISPUTED] = ["review", "excluded", "disputed"];
export const NO_ANSWER = { h_score: null, positive_percent: null, excluded: false, comment: "" };
const NO_SCORES = { h_score: null, positive_percent: null, dab_fraction: null };

/**
 * A core has the server's columns, and `tissue`, which is its class and where that comes from. Unless it is of an H&E,
 * it also has: `marker`; `place`, its index in that marker's scores; `others`, the other reviewers' answers; `own`, this
 * reviewer's, as it is Stored; and `ruling`, what the server makes of all the answers.
 * That is {source, h_score, positive_percent}, or null where the machine's score stands.
 *
 * A marker has `choice`, the Stored thresholds that count and who chose them; `tried`, those of a slider that is being
 * dragged; and `scores`, with an array for each kind of score and the `thresholds` that they are of.
 */
export class MarkerBook {
  history = new History();
  onChange = () => {};
  onUndo = () => {}; // gets the marker, and the core if it was an answer, that was changed back
  #cursors = { scores: 0, classes: 0 };

  static async open() {
    const [table, markers] = await Promise.all([get("cores"), get("markers")]);
    const book = new MarkerBook(records(table), markers);
    await Promise.all(book.markers.map((marker) => book.#rescore(marker)));
    return book;
  }

  constructor(all, { markers, tissues, levels_per_od, most_threshold, news }) {
    this.levelsPerOd = levels_per_od;
    this.mostLevel = Math.round(most_threshold * levels_per_od);
    this.byId = new Map(all.map((core) => [core.core_id, Object.assign(core, { tissue: tissues[core.core_id] })]));
    this.markers = markers.map(({ columns, rows, ...described }, number) => {
      const marker = { ...described, number, choice: new Stored({}), tried: null, scores: null, isAsking: false };
      records({ columns, rows }).forEach((row, place) => {
        Object.assign(this.byId.get(row.core_id), row, { marker, place, others: [], own: new Stored(NO_ANSWER) });
      });
      return marker;
    });
    this.cores = all.filter((core) => core.marker && core.status !== "missing");
    this.punches = new Punches(all);
    this.#take(news);
    const takeNews = (later) => this.#take(later) && this.#follow();
    this.catchUp = keepUp(() => get("rulings", this.#cursors), takeNews);
  }

  /** Those on the sliders, in optical density. */
  thresholds(marker) {
    return marker.tried ?? marker.choice.now.thresholds ?? marker.job_thresholds;
  }

  machine({ marker: { scores }, place }) {
    if (!scores?.h_score) return NO_SCORES;
    return { h_score: scores.h_score[place], positive_percent: scores.positive_percent[place], dab_fraction: scores.dab_fraction[place] };
  }

  /** The scores that an export would give. */
  final(core) {
    return core.ruling ?? this.machine(core);
  }

  mine(core) {
    return core.own.now;
  }

  /** Everyone's answers, with this reviewer's last. */
  answers(core) {
    const mine = this.mine(core);
    const hasAnswered = Object.keys(NO_ANSWER).some((name) => mine[name] !== NO_ANSWER[name]);
    return hasAnswered ? [...core.others, { ...mine, reviewer: session.reviewer }] : core.others;
  }

  comment(core, comment) {
    this.answer(`commenting on ${core.core_id}`, core, { comment });
  }

  /** Other fields stay, whatever another tab has made of them. */
  answer(what, core, fields) {
    const change = (changed) => this.#saving(core.own, changed, "scores", { answers: [{ core_id: core.core_id, ...changed }] });
    const before = core.own.before(fields);
    const show = () => this.onUndo(core.marker, core);
    this.history.do({ ...change(fields), what, subject: core.core_id, inverse: () => change(before), show });
    this.onChange();
  }

  /** Show what these thresholds give, and save nothing. */
  tryThresholds(marker, thresholds) {
    marker.tried = thresholds;
    this.#follow();
  }

  /** Save them for everyone. Null goes back to the job's. */
  chooseThresholds(marker, thresholds) {
    const before = marker.choice.now;
    marker.tried = null;
    if (String(thresholds ?? marker.job_thresholds) === String(this.thresholds(marker))) return this.#follow();
    const named = { marker: marker.number, choice_id: crypto.randomUUID() };
    const chosen = { thresholds, reviewer: session.reviewer, time: null };
    this.history.do({
      ...this.#saving(marker.choice, chosen, "thresholds", { ...named, thresholds }),
      what: `changing the thresholds of ${marker.name}`,
      subject: `thresholds ${marker.number}`,
      inverse: () => this.#saving(marker.choice, before, "thresholds", { ...named, undone: true }),
      show: () => {
        this.onUndo(marker, null);
        this.#follow();
      },
    });
    this.#follow();
  }

  /** Shows the change at once, and gives what saves it. What follows from it is the server's to say. */
  #saving(stored, fields, name, body) {
    const end = stored.change(fields);
    const ended = (answer) => {
      end(answer);
      this.#follow();
      this.catchUp();
    };
    return { request: () => [name, body], ended };
  }

  #follow() {
    this.onChange();
    for (const marker of this.markers) this.#rescore(marker);
  }

  /** One request at a time, so that a quick drag passes over the steps between. */
  async #rescore(marker) {
    const thresholds = String(this.thresholds(marker));
    if (marker.isAsking || marker.scores?.thresholds === thresholds) return;
    marker.isAsking = true;
    const [weak, moderate, strong] = this.thresholds(marker);
    const scores = await reporting("scores", get("scores", { marker: marker.number, weak, moderate, strong }));
    marker.isAsking = false;
    marker.scores = { ...scores, thresholds }; // without scores if they were refused: old ones would mislead
    this.#follow();
  }

  /** Gives whether anything was new. */
  #take({ cursors, cores, choices }) {
    if (Object.keys(cursors).some((kind) => cursors[kind] < this.#cursors[kind])) return false; // it was overtaken
    this.#cursors = cursors;
    for (const { core_id, by, ruling, tissue } of cores) {
      const core = this.byId.get(core_id);
      Object.assign(core, { ruling, tissue, others: by.filter((answer) => !isMine(answer)) });
      if (core.own) core.own.saved = by.find(isMine) ?? NO_ANSWER;
    }
    const haveChanged = JSON.stringify(choices) !== JSON.stringify(this.markers.map(({ choice }) => choice.saved));
    choices.forEach((choice, number) => (this.markers[number].choice.saved = choice));
    return haveChanged || cores.length > 0;
  }
}
