// The fields in which a reviewer overrules a core's score.

import { el } from "./dom.js";
import { passing } from "./notices.js";
import { setTyping } from "./saving.js";

const FIELDS = [
  { name: "h_score", label: "H-score", key: "H", most: 300 },
  { name: "positive_percent", label: "Positive %", key: "P", most: 100 },
];

/** Null for an empty field, and NaN for what is no number. The decimal mark may be a comma. */
function parse(text) {
  const bare = text.replace(/%\s*$/, "").trim().replace(",", ".");
  if (!bare) return null;
  return /^(\d+\.?\d*|\.\d+)$/.test(bare) ? Number(bare) : NaN;
}

export class ScoreField {
  #core = null;
  #isEdited = false;

  static both(book) {
    return FIELDS.map((field) => new ScoreField(book, field));
  }

  constructor(book, field) {
    Object.assign(this, { book, ...field });
    this.input = el("input", { inputMode: "decimal", "aria-label": this.label, autocomplete: "off", placeholder: `0–${this.most}` });
    this.root = el("label", {}, el("kbd", { "aria-hidden": true }, this.key), this.label, this.input);
    this.input.oninput = () => this.#setEdited(true);
    this.input.onblur = () => this.save();
    this.input.onkeydown = ({ key }) => {
      if (key === "Escape") this.#drop();
      if (key === "Enter" && !this.#isValid()) return this.#refuse();
      if (["Enter", "Escape"].includes(key)) this.input.blur();
    };
  }

  focus() {
    this.input.focus();
    this.input.select();
  }

  /** Make what was typed an action. Call it before any other. */
  save() {
    if (!this.#isEdited) return;
    if (!this.#isValid()) {
      this.#refuse();
      return this.#drop();
    }
    const [core, value] = [this.#core, parse(this.input.value)];
    this.#setEdited(false);
    if (value === this.book.mine(core)[this.name]) return;
    if (value === null) return this.book.answer(`taking back the ${this.label} of ${core.core_id}`, core, { [this.name]: null });
    this.book.answer(`giving ${this.label} ${value} to ${core.core_id}`, core, { [this.name]: value, excluded: false });
  }

  show(core) {
    if (this.#isEdited) return;
    const text = String((core && this.book.mine(core)[this.name]) ?? "");
    this.#core = core;
    this.input.disabled = !core;
    if (this.input.value !== text) this.input.value = text;
  }

  #isValid() {
    const value = parse(this.input.value);
    return value === null || value <= this.most;
  }

  #refuse() {
    passing(`${this.label} "${this.input.value}" was not saved. Give a number from 0 to ${this.most}.`);
  }

  #drop() {
    this.#setEdited(false);
    this.show(this.#core);
  }

  #setEdited(isEdited) {
    this.#isEdited = isEdited;
    setTyping(isEdited && "score");
  }
}
