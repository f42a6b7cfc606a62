// The Cores view: a queue with the most doubtful first, one key to an answer.

import { picture, remembering } from "./api.js";
import { CoreBook, EXCLUDE, SPLIT } from "./core-book.js";
import { CommentField } from "./core-comment.js";
import { coreFacts, describeCore, queueProgress } from "./core-facts.js";
import { CoreFilters } from "./core-filters.js";
import { classKey, CoreMap } from "./core-map.js";
import { button, el, fill, swatch } from "./dom.js";
import { ACROSS, Gallery, PAGE } from "./gallery.js";
import { stepKeys } from "./keys.js";
import { List } from "./list.js";
import { passing } from "./notices.js";
import { openPyramid } from "./pyramid.js";
import { PAGE_GLANCE_MS, Sight } from "./sight.js";
import { Viewer } from "./viewer.js";

const AHEAD = 4;
const enlargement = remembering(4 * AHEAD, (id, px) => picture("core", { id, px }));

export async function coresView(run) {
  return new CoresView(await CoreBook.open(run.classes));
}

class CoresView {
  queue = null;
  current = null; // from the map, it may be a core that is not in the queue
  position = 0;
  sight = new Sight(); // of the enlarged core

  constructor(book) {
    const choose = (core) => this.go(core);
    this.book = Object.assign(book, { onChange: () => this.render(), onUndo: choose });
    this.filters = new CoreFilters(book, () => this.filter());
    this.list = new List("Queue", (core) => describeCore(book, core), choose);
    this.viewer = new Viewer("The core");
    this.gallery = new Gallery(book, choose, () => this.toggleGallery());
    this.map = new CoreMap(book, choose);
    this.comment = new CommentField(book, () => this.render());
    this.progress = el("div.progress");
    this.bar = el("div.toolbar");
    this.facts = el("div.facts");
    this.switcher = el("div.below");
    this.root = el(
      "div.columns",
      {},
      el("aside", {}, this.filters.root, this.progress, this.list.root),
      el("section.stage", {}, this.viewer.root, this.gallery.root, this.bar),
      el("aside.details", {}, this.map.root, this.facts, this.comment.root, this.switcher),
    );
  }

  get isGallery() {
    return !this.gallery.root.hidden;
  }

  get keys() {
    const digits = this.book.classes.slice(0, 9).map((_, index) => String(index + 1));
    const give = (key) => this.answer(this.book.classes[key - 1]);
    const row = (key) => this.step((key === "ArrowUp" ? -1 : 1) * (this.isGallery ? ACROSS : 1));
    const page = (key) => this.step(key === "PageUp" ? -PAGE : PAGE);
    return [
      { on: digits, label: `1–${digits.length}`, does: "Give that class, and move on", action: give },
      { on: ["x"], label: "X", does: "Exclude the core, and move on", action: () => this.answer(EXCLUDE) },
      { on: ["Enter"], label: "Enter", does: "Accept the class shown, and move on", action: () => this.accept() },
      { on: ["u"], label: "U", does: "Undo", action: () => this.undo() },
      { on: ["c"], label: "C", does: "Write a comment. Enter saves it", action: () => this.comment.root.focus() },
      { on: ["g"], label: "G", does: "Switch between one core and the gallery", action: () => this.toggleGallery() },
      { on: ["a"], label: "A", does: "Accept the gallery's page", action: () => this.acceptPage() },
      { on: ["ArrowUp", "ArrowDown"], label: "↑ ↓", does: "Up and down", action: row, repeats: true },
      ...stepKeys("core", (by) => this.step(by)),
      { on: ["PageUp", "PageDown"], label: "PgUp PgDn", does: "A page back or on", action: page },
      ...this.viewer.keys,
    ];
  }

  shown() {
    if (this.queue) this.go(this.current);
    else this.filter();
  }

  /** The queue then stays as it is, so that an answer does not move the cores around. */
  filter() {
    this.queue = this.filters.queue();
    this.position = 0;
    this.go(this.queue.find((core) => this.filters.awaits(core)) ?? this.queue[0] ?? null);
  }

  go(core) {
    this.comment.save();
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
    const { clientWidth, clientHeight } = this.viewer.root;
    const px = Math.max(512, 256 * Math.ceil((Math.min(clientWidth, clientHeight) * devicePixelRatio) / 256));
    const loaded = await this.viewer.loading(core && enlargement(core.core_id, px));
    if (!loaded) return;
    this.viewer.show({ picture: loaded, openPyramid: () => openPyramid(core.slide_id) });
    this.sight.add(core);
    this.viewer.canvas.dataset.core = core.core_id;
    await new Promise((painted) => requestAnimationFrame(() => setTimeout(painted))); // before other work
    const following = this.queue.slice(this.position + 1, this.position + 2);
    for (const other of [...this.upcoming(this.position + 1, AHEAD), ...following]) enlargement(other.core_id, px);
  }

  answer(label) {
    const core = this.current;
    const sight = this.isGallery ? this.gallery.sight : this.sight;
    if (!core || !sight.allows(core, "core")) return;
    this.comment.save();
    this.book.give(core, label);
    this.moveOn();
  }

  accept() {
    const offer = this.current && this.book.offer(this.current);
    if (offer) this.answer(offer);
    else passing("There is no class to accept. Give one.");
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
    const left = awaited.find((core) => !accepted.includes(core));
    if (!left) return this.moveOn(first + PAGE);
    this.go(left);
    passing(left.final === SPLIT ? "Reviewers are split on this core. Give it a class." : "This core needs a class.");
  }

  undo() {
    this.comment.save();
    this.book.history.undo();
  }

  toggleGallery() {
    this.viewer.root.hidden = !this.isGallery;
    this.gallery.toggle();
    this.go(this.queue[this.position] ?? null);
  }

  render() {
    const { book, queue, current } = this;
    if (!queue) return;
    fill(this.progress, queueProgress(book, queue));
    this.list.show(queue, current);
    fill(this.facts, current ? coreFacts(book, current) : el("p.quiet", {}, "No core matches the filters."));
    this.comment.show(current);
    this.map.show(current);
    if (this.isGallery) this.gallery.show(queue, this.position, current);
    this.renderButtons();
  }

  renderButtons() {
    const { book, current, isGallery } = this;
    const offer = current && book.offer(current);
    const choice = (name) => {
      const key = classKey(book, name);
      const pressed = { "aria-pressed": Boolean(current) && book.mine(current).label === name };
      return button(key.length === 1 && key, [swatch(book.colours.get(name)), name], () => this.answer(name), pressed);
    };
    const accept = isGallery
      ? button("A", "Accept page", () => this.acceptPage())
      : button("Enter", offer ? `Accept ${offer}` : "Accept", () => this.accept(), { disabled: !offer });
    accept.classList.add("primary");
    fill(this.bar, el("span", {}, [...book.classes, EXCLUDE].map(choice)), accept);
    fill(
      this.switcher,
      button("U", "Undo", () => this.undo()),
      button("G", isGallery ? "One core" : "Gallery", () => this.toggleGallery()),
    );
  }
}
