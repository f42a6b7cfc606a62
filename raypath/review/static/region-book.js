// A segmenter's slides, and everyone's answers on the one that shows. What follows from answers is the server's to say.

import { get, session } from "./api.js";
import { reporting } from "./faults.js";
import { History, keepUp } from "./saving.js";

export const [REGION, DRAWN, CHECKED] = ["region", "drawn", "checked"];
const NO_PROGRESS = { answers: 0, is_checked: false, is_disputed: false };

/** Each slide has its `progress`. `place` is whatever the view needs to show an action again when it is undone. */
export class RegionBook {
  history = new History();
  corrections = null; // of the slide that is watched
  unsaved = []; // drawings on their way, each with its `slide`
  onChange = () => {};
  onUndo = () => {}; // gets the action's `place`
  #watched = null;
  #cursor = 0;

  constructor({ slides, classes, target, regions, lacks_other_classes, progress }) {
    Object.assign(this, { target, regionCount: regions, lacksOtherClasses: lacks_other_classes });
    this.classes = classes.map(([name]) => name);
    this.background = this.classes[0];
    this.colours = new Map(classes);
    this.byId = new Map(slides.map((slide) => [slide.slide_id, Object.assign(slide, { progress: NO_PROGRESS })]));
    this.#takeProgress(progress);
    // Disputes lead the list. It is sorted only now, so that no row moves under the pointer.
    this.slides = slides.toSorted((a, b) => b.progress.is_disputed - a.progress.is_disputed);
    keepUp(() => get("progress", { since: this.#cursor }), (news) => this.#takeProgress(news));
  }

  /** Resolves once the slide's corrections have come. Rejects if they cannot. */
  watch(slide) {
    this.#watched = slide;
    this.corrections = null;
    return this.#read(slide);
  }

  /** Everyone's answers on one of the model's regions. */
  answersOn({ region_id }) {
    return this.corrections.byRegion.get(region_id) ?? [];
  }

  /** `whose` is "own" or "anyone". A drawing or a checked area that covers a region deals with it too. */
  isSettled({ region_id }, whose) {
    return this.corrections.settled[whose]?.has(region_id) ?? true;
  }

  answer(slide, region, label, place) {
    const verbs = { [region.name]: "accepting", [this.background]: "rejecting" };
    const verb = Object.hasOwn(verbs, label) ? verbs[label] : `giving ${label} to`;
    this.#give(`${verb} ${region.region_id}`, slide, "region", { region_id: region.region_id, label }, place);
  }

  /** `drawing` is {label, points, radius_um}. It shows as it was drawn until the server has merged it with the rest. */
  draw(slide, drawing, place) {
    const shown = { ...drawing, slide };
    this.unsaved.push(shown);
    const ended = () => (this.unsaved = this.unsaved.filter((other) => other !== shown));
    this.#give(`drawing ${drawing.label} on ${slide.slide_id}`, slide, "drawing", drawing, place, ended);
  }

  /** Without `corners`, it is the whole slide. */
  declareChecked(slide, corners, place) {
    const what = `declaring ${corners ? "a view of " : ""}${slide.slide_id} checked`;
    this.#give(what, slide, "checked", { corners }, place);
  }

  takeBack(slide, { answer_id }, place) {
    this.history.do({
      ...this.#withdrawal(slide, answer_id, true),
      what: `taking back an answer on ${slide.slide_id}`,
      subject: answer_id,
      inverse: () => this.#withdrawal(slide, answer_id, false),
      show: () => this.onUndo(place),
    });
  }

  #give(what, slide, name, fields, place, ended) {
    const answer_id = crypto.randomUUID();
    this.history.do({
      ...this.#saving(slide, name, { answer_id, ...fields }, ended),
      what,
      subject: fields.region_id ?? answer_id,
      inverse: () => this.#withdrawal(slide, answer_id, true),
      show: () => this.onUndo(place),
    });
    this.onChange();
  }

  #withdrawal(slide, answer_id, withdrawn) {
    return this.#saving(slide, "withdrawal", { answer_id, withdrawn });
  }

  #saving(slide, name, fields, alsoEnded = () => {}) {
    const ended = (corrections) => {
      alsoEnded();
      if (corrections) this.#take(slide, corrections);
      else this.onChange();
    };
    return { request: () => [name, { slide_id: slide.slide_id, ...fields }], ended };
  }

  async #read(slide) {
    this.#take(slide, await get("corrections", { slide: slide.slide_id, reviewer: session.reviewer }));
  }

  #take(slide, corrections) {
    const isWatched = slide === this.#watched;
    if (isWatched && corrections.cursor < this.corrections?.cursor) return this.onChange(); // it was overtaken
    slide.progress = corrections.progress;
    if (isWatched) {
      const { own, anyone } = corrections.settled;
      const settled = { own: own && new Set(own), anyone: anyone && new Set(anyone) };
      const byRegion = Map.groupBy(corrections.answers, ({ region_id }) => region_id);
      this.corrections = { ...corrections, settled, byRegion };
    }
    this.onChange();
  }

  #takeProgress({ cursor, slides }) {
    this.#cursor = cursor;
    for (const progress of slides) {
      const slide = this.byId.get(progress.slide_id);
      slide.progress = progress;
      const isOutdated = slide === this.#watched && !(this.corrections?.cursor >= cursor);
      if (isOutdated) reporting("corrections", this.#read(slide));
    }
    if (slides.length) this.onChange();
  }
}
