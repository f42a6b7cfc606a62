// The Cores view: a queue with the most doubtful first, one key to an answer. A model that is being taught leads it.

import { CoreBook, EXCLUDE, SPLIT } from "./core-book.js";
import { nameClasses } from "./core-classes.js";
import { CommentField } from "./core-comment.js";
import { coreFacts, describeCore, describeSection, queueProgress } from "./core-facts.js";
import { CoreFilters } from "./core-filters.js";
import { classKey, CoreMap } from "./core-map.js";
import { Teaching } from "./core-teaching.js";
import { button, el, fill, swatch } from "./dom.js";
import { enlargement, enlargementPx } from "./enlargement.js";
import { reporting } from "./faults.js";
import { ACROSS, Gallery, PAGE } from "./gallery.js";
import { stepKeys } from "./keys.js";
import { List } from "./list.js";
import { passing } from "./notices.js";
import { openPyramid } from "./pyramid.js";
import { Sections } from "./sections.js";
import { PAGE_GLANCE_MS, Sight } from "./sight.js";
import { Viewer } from "./viewer.js";

const AHEAD = 4;

export async function coresView(run) {
  const book = await CoreBook.open();
  const teaching = new Teaching(book, run.can_teach);
  await teaching.open();
  return new CoresView(book, teaching);
}

class CoresView {
  queue = null;
  current = null; // from the map, it may be a core that is not in the queue
  position = 0;
  sight = new Sight(); // of the enlarged core
  wantsSections = true;
  #move = null; // stands for the last going to a core

  constructor(book, teaching) {
    const choose = (core) => this.go(core);
    this.book = Object.assign(book, { onChange: () => this.render(), onUndo: choose, onNews: (isNew) => this.takeNews(isNew) });
    this.teaching = Object.assign(teaching, { onChange: (isAsked) => this.follow(isAsked) });
    this.filters = new CoreFilters(book, () => this.filter());
    this.list = new List("Queue", (core) => describeCore(book, core), choose);
    this.viewer = new Viewer("The core");
    this.sections = new Sections(book.punches, (core) => describeSection(book, core), choose);
    this.gallery = new Gallery(book, choose, () => this.toggleGallery());
    this.map = new CoreMap(book, choose);
    this.comment = new CommentField(book, () => this.render());
    this.progress = el("div.progress");
    this.bar = el("div.toolbar.answering");
    this.facts = el("div.facts");
    this.switcher = el("div.below");
    this.root = el(
      "div.columns",
      {},
      el("aside", {}, teaching.root, this.filters.root, this.progress, this.list.root),
      el("section.stage", {}, this.viewer.root, this.sections.root, this.gallery.root, this.bar),
      el("aside.details", {}, this.map.root, this.facts, this.comment.root, this.switcher),
    );
  }

  get isGallery() {
    return !this.gallery.root.hidden;
  }

  get hasSections() {
    return Boolean(this.current) && !this.isGallery && this.book.punches.sections(this.current).length > 1;
  }

  /** A check is of one core, judged without the classes of its other sections. */
  get isSideBySide() {
    return this.hasSections && this.wantsSections && !this.teaching.isChecking;
  }

  /** Whether the user has had the chance to see this core. If not, they are told. */
  hasSeen(core) {
    if (this.isGallery) return this.gallery.sight.allows(core, "core");
    if (this.isSideBySide && !this.sections.sight.allows(core, "core")) return false;
    return this.sight.allows(core, "core");
  }

  /** Whether the queue is the model's questions. A filter or the gallery leaves the choice to the user, but not in a check. */
  get isLed() {
    return this.teaching.isChecking || (this.book.isTaught && !this.filters.isSet && !this.isGallery);
  }

  get keys() {
    const digits = this.book.classes.slice(0, 9).map((_, index) => String(index + 1));
    const give = (key) => this.answer(this.book.classes[key - 1]);
    const row = (key) => this.step((key === "ArrowUp" ? -1 : 1) * (this.isGallery ? ACROSS : 1));
    const page = (key) => this.step(key === "PageUp" ? -PAGE : PAGE);
    const ofPunch = [
      { on: ["p"], label: "P", does: "Accept the class shown for the punch's sections", action: () => this.acceptPunch() },
      { on: ["s"], label: "S", does: "Switch between one section and all", action: () => this.toggleSections() },
    ];
    return [
      { on: digits, label: `1–${digits.length}`, does: "Give that class, and move on", action: give },
      { on: ["x"], label: "X", does: "Exclude the core, and move on", action: () => this.answer(EXCLUDE) },
      { on: ["Enter"], label: "Enter", does: "Accept the class shown, and move on", action: () => this.accept() },
      { on: ["n"], label: "N", does: "Name a new class, or mend a name", action: () => nameClasses(this.book) },
      { on: ["u"], label: "U", does: "Undo", action: () => this.undo() },
      { on: ["c"], label: "C", does: "Write a comment. Enter saves it", action: () => this.comment.root.focus() },
      { on: ["g"], label: "G", does: "Switch between one core and the gallery", action: () => this.toggleGallery() },
      { on: ["a"], label: "A", does: "Accept the gallery's page", action: () => this.acceptPage() },
      { on: ["ArrowUp", "ArrowDown"], label: "↑ ↓", does: "Up and down", action: row, repeats: true },
      ...stepKeys("core", (by) => this.step(by)),
      { on: ["PageUp", "PageDown"], label: "PgUp PgDn", does: "A page back or on", action: page },
      ...(this.hasSections ? ofPunch : []),
      ...(this.isSideBySide ? this.sections.keys : this.viewer.keys),
    ];
  }

  shown() {
    if (this.queue) this.go(this.current);
    else this.filter();
  }

  /** The queue then stays as it is, so that an answer does not move the cores around. */
  filter() {
    this.filters.renew();
    this.queue = this.isLed ? this.withQuestions([]) : this.filters.queue();
    if (this.isLed && !this.queue.length) this.queue = this.book.order; // every core has a label
    this.position = 0;
    this.go(this.queue.find((core) => this.filters.awaits(core)) ?? this.queue[0] ?? null);
  }

  /** The `earlier` cores, which were answered or passed over, and then the model's questions. A check lets none pass. */
  withQuestions(earlier) {
    const { isChecking, questions } = this.teaching;
    if (isChecking) return [...new Set([...earlier.filter((core) => core.final), questions[0]])];
    return [...new Set([...earlier, ...questions])];
  }

  /** Show what the model has learned. The core on screen stays, unless the user has asked for a change. */
  follow(isAsked = false) {
    if (!this.queue) return;
    if (this.teaching.isChecking && this.isGallery) return this.toggleGallery();
    if (this.filters.renew() || isAsked) return this.filter();
    if (this.isLed) {
      const shown = this.queue[this.position];
      const earlier = this.queue.filter((core, index) => index <= this.position || !this.book.isOpen(core));
      this.queue = this.withQuestions(earlier);
      const index = this.queue.indexOf(shown);
      this.position = index >= 0 ? index : this.queue.length - 1;
    }
    this.render();
  }

  async takeNews(isNewToLearn) {
    this.follow();
    if (isNewToLearn) await this.learn();
  }

  async learn() {
    await this.teaching.learn();
    this.follow();
  }

  /** The next question depends on the answer just given, so no key counts until it shows. */
  async askNext() {
    const move = this.#move;
    this.sight.clear();
    this.render();
    await this.learn();
    if (move !== this.#move) return; // the user has gone elsewhere meanwhile
    const isNew = (core) => this.queue.indexOf(core) > this.position;
    const { isChecking, questions } = this.teaching;
    const next = (!isChecking && questions.find(isNew)) || questions[0];
    if (next) this.go(next);
    else this.moveOn();
  }

  go(core) {
    this.comment.save();
    this.#move = Symbol();
    this.current = core;
    const index = this.queue.indexOf(core);
    if (index >= 0) this.position = index;
    this.enlarge(this.isGallery ? null : core);
    this.render();
  }

  step(by) {
    this.go(this.queue[Math.max(0, Math.min(this.queue.length - 1, this.position + by))] ?? null);
  }

  /** The next cores from `start` on that await an answer, or else whichever follow. */
  upcoming(start, most) {
    const rest = this.queue.slice(start);
    const awaited = rest.filter((core) => this.filters.awaits(core));
    return (awaited.length ? awaited : rest).slice(0, most);
  }

  moveOn(start = this.position + (this.queue[this.position] === this.current ? 1 : 0)) {
    const next = this.isGallery ? this.queue[start] : this.upcoming(start, 1)[0];
    const skipped = this.queue.find((core) => this.filters.awaits(core));
    this.go(next ?? skipped ?? this.current);
    if (!skipped) passing("Every core of this queue is done. Export writes the tables.");
  }

  async enlarge(core) {
    this.sight.clear();
    delete this.viewer.canvas.dataset.core;
    this.viewer.root.hidden = this.isGallery || this.isSideBySide;
    this.sections.show(this.isSideBySide ? core : null);
    if (this.isSideBySide) {
      this.viewer.loading(null);
      this.sight.add(core);
      return this.upcoming(this.position + 1, 1).forEach((next) => this.sections.prefetch(next));
    }
    const px = enlargementPx(this.viewer);
    const loaded = await this.viewer.loading(core && enlargement(core.core_id, px));
    if (!loaded) return;
    this.viewer.show({ picture: loaded, openPyramid: () => openPyramid(core.slide_id) });
    this.sight.add(core);
    this.viewer.canvas.dataset.core = core.core_id;
    await new Promise((painted) => requestAnimationFrame(() => setTimeout(painted))); // before other work
    const following = this.queue.slice(this.position + 1, this.position + 2);
    const likely = this.isLed ? this.teaching.questions.slice(0, 1 + AHEAD) : this.upcoming(this.position + 1, AHEAD);
    for (const other of [...likely, ...following]) enlargement(other.core_id, px);
  }

  /** `others` are sections of the core's punch that get the same class. */
  answer(label, others = []) {
    const core = this.current;
    if (!core || !this.hasSeen(core)) return;
    this.comment.save();
    if (others.length) this.book.giveAll([core, ...others], label);
    else this.book.give(core, label);
    if (this.isLed) return this.askNext();
    this.moveOn();
    this.learn();
  }

  /** The H&E's class comes before any model's, and the map's before one that is being taught. The gallery shows neither. */
  onOffer() {
    const { book, current } = this;
    if (!current) return {};
    const onHe = !this.isGallery && !this.teaching.isChecking && book.classOnHe(current);
    if (onHe) return { label: onHe, from: "the H&E" };
    const suggestion = !this.isGallery && book.suggestion(current);
    if (!suggestion) return { label: book.offer(current) };
    return { label: suggestion, from: "the map", isNew: !book.colours.has(suggestion) };
  }

  async accept(others = []) {
    const core = this.current;
    const { label, isNew } = this.onOffer();
    if (!label) return passing("There is no class to accept. Give one.");
    if (isNew) {
      if (!this.hasSeen(core)) return;
      const named = this.book.changeClass(null, label).then(() => true);
      if (!(await reporting("class", named)) || core !== this.current) return;
    }
    this.answer(label, others);
  }

  /** Only sections that show get the class, and none that a person has given one already. */
  acceptPunch() {
    const { current, sections } = this;
    if (!this.isSideBySide) return passing("P accepts a class for the sections that show. S shows them.");
    if (this.onOffer().label === EXCLUDE) return passing("Exclude each section by itself.");
    const others = sections.cores.filter((core) => core !== current && core.status !== "missing" && !(core.final ?? core.label));
    if (others.every((core) => sections.sight.allows(core, "section"))) this.accept(others);
  }

  toggleSections() {
    if (this.teaching.isChecking) return passing("A check shows one core at a time.");
    this.wantsSections = !this.wantsSections;
    this.go(this.current);
  }

  /** A disputed core is never accepted with its page, as it has no class on offer. */
  acceptPage() {
    const { book, gallery } = this;
    if (!this.isGallery) return passing("A accepts a page of the gallery. G shows that.");
    if (!gallery.sight.allows(gallery, "page", PAGE_GLANCE_MS)) return;
    this.comment.save();
    const first = this.position - (this.position % PAGE);
    const awaited = this.queue.slice(first, first + PAGE).filter((core) => this.filters.awaits(core));
    const accepted = awaited.filter((core) => gallery.sight.has(core) && book.offer(core));
    if (accepted.length) book.acceptPage(accepted);
    this.learn();
    const left = awaited.find((core) => !accepted.includes(core));
    if (!left) return this.moveOn(first + PAGE);
    this.go(left);
    passing(left.final === SPLIT ? "Reviewers are split on this core. Give it a class." : "This core needs a class.");
  }

  undo() {
    this.comment.save();
    this.book.history.undo();
    this.learn();
  }

  toggleGallery() {
    if (this.teaching.isChecking && !this.isGallery) return passing("A check shows one core at a time.");
    const wasLed = this.isLed;
    this.viewer.root.hidden = !this.isGallery;
    this.gallery.toggle();
    if (wasLed || this.isLed) return this.filter();
    this.go(this.queue[this.position] ?? null);
  }

  render() {
    const { book, queue, current } = this;
    if (!queue) return;
    this.filters.root.hidden = this.teaching.isChecking;
    fill(this.progress, queueProgress(book, this.isLed ? book.order : queue));
    this.list.show(queue, current);
    fill(this.facts, current ? coreFacts(book, current) : el("p.quiet", {}, "No core matches the filters."));
    this.comment.show(current);
    this.map.show(current);
    if (!this.sections.root.hidden) this.sections.show(current);
    if (this.isGallery) this.gallery.show(queue, this.position, current);
    this.renderButtons();
  }

  renderButtons() {
    const { book, current, isGallery } = this;
    const { label, from, isNew } = this.onOffer();
    const source = from ? ` (${isNew ? "a new class, " : ""}from ${from})` : "";
    const choice = (name) => {
      const key = classKey(book, name);
      const pressed = { "aria-pressed": Boolean(current) && book.mine(current).label === name };
      return button(key.length === 1 && key, [swatch(book.colours.get(name)), name], () => this.answer(name), pressed);
    };
    const accept = isGallery
      ? button("A", "Accept page", () => this.acceptPage())
      : button("Enter", label ? `Accept ${label}${source}` : "Accept", () => this.accept(), { disabled: !label });
    const naming = button("N", "Classes", () => nameClasses(book), { title: "Name a new class, or mend a name" });
    const forAll = this.isSideBySide && button("P", "Accept for all sections", () => this.acceptPunch(), { disabled: !label });
    accept.classList.add("primary");
    fill(this.bar, el("span", {}, [...book.classes, EXCLUDE].map(choice), naming, forAll), accept);
    fill(
      this.switcher,
      button("U", "Undo", () => this.undo()),
      this.hasSections && button("S", this.isSideBySide ? "Single" : "Sections", () => this.toggleSections()),
      button("G", isGallery ? "One core" : "Gallery", () => this.toggleGallery()),
    );
  }
}
