// The Cores view: a queue with the most doubtful first, one key to an answer.

import { picture, remembering } from "./api.js";
import { CoreBook, EXCLUDE } from "./core-book.js";
import { coreFacts } from "./core-facts.js";
import { coreFilters } from "./core-filters.js";
import { classKey, CoreMap, dot } from "./core-map.js";
import { button, count, el, fill, swatch } from "./dom.js";
import { ACROSS, Gallery, PAGE } from "./gallery.js";
import { List, stepKeys } from "./list.js";
import { clear, notice, report } from "./notices.js";
import { openPyramid } from "./pyramid.js";
import { Viewer } from "./viewer.js";

const AHEAD = 4;
const enlargement = remembering(4 * AHEAD, (id, px) => picture("core", { id, px }));

export async function coresView(run) {
  return new CoresView(await CoreBook.open(run.classes));
}

class CoresView {
  current = null; // from the map, it may be a core that is not in the queue
  position = 0;
  pictured = null; // the core whose picture shows. A key must not turn another's prediction into an answer
  drafts = new Map(); // comments on cores that have no answer yet

  constructor(book) {
    const choose = (core) => this.go(core);
    this.book = book;
    this.filters = coreFilters(book, () => this.filter());
    this.list = new List("Queue", (core) => this.describe(core), choose);
    this.viewer = new Viewer("The core");
    this.gallery = new Gallery(book, choose, () => this.toggleGallery());
    this.map = new CoreMap(book, choose);
    [this.progress, this.bar, this.facts] = [el("div.progress"), el("div.toolbar"), el("div.facts")];
    this.comment = el("input", { placeholder: "Comment (C)", "aria-label": "Comment", maxLength: 2000 });
    this.comment.addEventListener("keydown", ({ key }) => ["Enter", "Escape"].includes(key) && this.comment.blur());
    this.comment.oninput = () => this.drafts.set(this.current, this.comment.value);
    this.switcher = el("div.below");
    this.comment.onchange = () => this.saveComment();
    this.root = el(
      "div.columns",
      {},
      el("aside", {}, this.filters.root, this.progress, this.list.root),
      el("section.stage", {}, this.viewer.root, this.gallery.root, this.bar),
      el("aside.details", {}, this.map.root, this.facts, this.comment, this.switcher),
    );
    book.onChange = () => this.render();
  }

  get keys() {
    const digits = this.book.classes.slice(0, 9).map((_, index) => String(index + 1));
    const give = (key) => this.answer(this.book.classes[key - 1]);
    const row = (key) => this.step((key === "ArrowUp" ? -1 : 1) * (this.gallery.root.hidden ? 1 : ACROSS));
    const page = (key) => this.step(key === "PageUp" ? -PAGE : PAGE);
    return [
      { on: digits, label: `1–${digits.length}`, does: "Give that class, and move on", action: give },
      { on: ["x"], label: "X", does: "Exclude the core, and move on", action: () => this.answer(EXCLUDE) },
      { on: ["Enter"], label: "Enter", does: "Accept the class shown, and move on", action: () => this.accept() },
      { on: ["u", "Backspace"], label: "U", does: "Undo", action: () => this.undo() },
      {
        on: ["c"],
        label: "C",
        does: "Write a comment, which is saved with the class",
        action: () => this.comment.focus(),
      },
      { on: ["g"], label: "G", does: "Switch between one core and the gallery", action: () => this.toggleGallery() },
      { on: ["a"], label: "A", does: "Accept the gallery's page", action: () => this.acceptPage() },
      {
        on: ["ArrowUp", "ArrowDown"],
        label: "↑ ↓",
        does: "Up and down the queue or gallery",
        action: row,
        repeats: true,
      },
      ...stepKeys("core", (by) => this.step(by)),
      { on: ["PageUp", "PageDown"], label: "PgUp PgDn", does: "A page back or on", action: page },
      ...this.viewer.keys,
    ];
  }

  shown() {
    if (!this.queue) this.filter();
  }

  /** The queue then stays as it is, so that an answer does not move the cores around. */
  filter() {
    this.queue = this.filters.queue();
    this.position = 0;
    this.go(this.queue.find((core) => this.book.isOpen(core)) ?? this.queue[0] ?? null);
  }

  go(core) {
    clear("end");
    this.current = core;
    const index = this.queue.indexOf(core);
    if (index >= 0) this.position = index;
    this.comment.value = core ? (this.drafts.get(core) ?? this.book.mine(core).comment) : "";
    this.load().catch(report);
    this.render();
  }

  step(by) {
    this.go(this.queue[Math.max(0, Math.min(this.queue.length - 1, this.position + by))] ?? null);
  }

  /** The next cores from `start` on that want an answer, or else whichever follow. */
  upcoming(start, most) {
    const rest = this.queue.slice(start);
    const open = rest.filter((core) => this.book.isOpen(core));
    return (open.length ? open : rest).slice(0, most);
  }

  moveOn(start = this.position + (this.queue[this.position] === this.current ? 1 : 0)) {
    const next = this.gallery.root.hidden ? this.upcoming(start, 1)[0] : this.queue[start];
    const skipped = this.queue.find((core) => this.book.isOpen(core));
    this.go(next ?? skipped ?? this.current);
    if (!next && !skipped) notice("end", "That was the last core of this queue. Export writes the tables.");
  }

  async load() {
    const core = this.current;
    this.viewer.show({}); // never one core's picture under another's name
    this.pictured = null;
    delete this.viewer.canvas.dataset.core;
    if (!core || !this.gallery.root.hidden) return;
    const { clientWidth, clientHeight } = this.viewer.root;
    const px = Math.max(512, 256 * Math.ceil((Math.min(clientWidth, clientHeight) * devicePixelRatio) / 256));
    const loaded = await enlargement(core.core_id, px).catch(report);
    if (!loaded || core !== this.current) return;
    this.viewer.show({ picture: loaded });
    this.pictured = core;
    this.viewer.canvas.dataset.core = core.core_id;
    await new Promise((painted) => requestAnimationFrame(() => setTimeout(painted))); // before other work
    const ahead = [
      ...this.upcoming(this.position + 1, AHEAD),
      ...this.queue.slice(this.position + 1, this.position + 2),
    ];
    for (const other of ahead) enlargement(other.core_id, px);
    const pyramid = await openPyramid(core.slide_id);
    if (core === this.current) this.viewer.show({ picture: loaded, pyramid }, false);
  }

  answer(label) {
    const core = this.current;
    if (!core || !label) return;
    if (this.gallery.root.hidden ? this.pictured !== core : !this.gallery.seen.includes(core)) {
      return notice("end", "That key was not taken: a core can be answered only once its picture shows.");
    }
    this.send([[core, { label, comment: this.comment.value }]], "single");
    this.moveOn();
  }

  /** If it fails, the cores are open again, but the view stays: the next key is meant for the core on show. */
  async send(pairs, how) {
    for (const [core] of pairs) this.drafts.delete(core);
    if (await this.book.answer(pairs, how)) return;
    for (const [core, { comment }] of pairs) if (comment) this.drafts.set(core, comment);
  }

  accept() {
    this.answer(this.current && this.book.offer(this.current));
  }

  saveComment() {
    const { label } = this.current ? this.book.mine(this.current) : {};
    if (label) this.send([[this.current, { label, comment: this.comment.value }]], "single");
  }

  acceptPage() {
    if (this.gallery.root.hidden) return;
    const first = this.position - (this.position % PAGE);
    const open = this.gallery.seen.filter((core) => this.book.isOpen(core) && this.book.offer(core));
    const pairs = open.map((core) => [core, { label: this.book.offer(core), comment: this.drafts.get(core) ?? "" }]);
    if (pairs.length) this.send(pairs, "page");
    const left = this.queue.slice(first, first + PAGE).find((core) => this.book.isOpen(core));
    if (left) this.go(left);
    else this.moveOn(first + PAGE);
  }

  undo() {
    const core = this.book.undo();
    if (core) this.go(core);
  }

  toggleGallery() {
    this.viewer.root.hidden = this.gallery.root.hidden;
    this.gallery.root.hidden = !this.gallery.root.hidden;
    this.go(this.queue[this.position] ?? null);
  }

  describe(core) {
    const [name, reasons] = [this.book.classOf(core) ?? "no class", this.book.reasons(core)];
    const note =
      core.final && !this.book.isOpen(core)
        ? "✓"
        : reasons.join(", ") || (core.predicted && `confidence ${core.confidence?.toFixed(2)}`);
    const detail = [name, note].filter(Boolean).join(" · ");
    return { title: core.core_id, detail, mark: dot(this.book, core), done: !this.book.isOpen(core) };
  }

  render() {
    const { book, queue, current } = this;
    if (!queue) return;
    const done = queue.reduce((sum, core) => sum + (core.final !== null), 0);
    const words = `${done.toLocaleString("en")} of ${count(queue.length, "core")} reviewed`;
    fill(this.progress, words, el("progress", { max: queue.length || 1, value: done }));
    this.list.show(queue, current);
    fill(this.facts, current ? coreFacts(book, current) : el("p.quiet", {}, "No core matches the filters."));
    this.map.show(current);
    if (!this.gallery.root.hidden) this.gallery.show(queue, this.position, current);
    this.renderBar();
  }

  renderBar() {
    const { book, current } = this;
    const [single, offer] = [this.gallery.root.hidden, current && book.offer(current)];
    const choice = (name) => {
      const key = classKey(book, name);
      const pressed = { "aria-pressed": Boolean(current) && book.mine(current).label === name };
      return button(key.length === 1 && key, [swatch(book.colours.get(name)), name], () => this.answer(name), pressed);
    };
    const accept = single
      ? button("Enter", offer ? `Accept ${offer}` : "Accept", () => this.accept(), { disabled: !offer })
      : button("A", "Accept page", () => this.acceptPage());
    accept.classList.add("primary");
    fill(this.bar, el("span", {}, [...book.classes, EXCLUDE].map(choice)), accept);
    const other = button("G", single ? "Gallery" : "One core", () => this.toggleGallery());
    fill(
      this.switcher,
      button("U", "Undo", () => this.undo()),
      other,
    );
  }
}
