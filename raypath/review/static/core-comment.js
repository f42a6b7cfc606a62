// The field for a comment on the core that shows.

import { el } from "./dom.js";
import { setTyping } from "./saving.js";

export class CommentField {
  root = el("input", { placeholder: "Comment (C)", "aria-label": "Comment", maxLength: 2000 });
  #core = null;
  #isEdited = false;

  constructor(book, saved) {
    Object.assign(this, { book, saved });
    this.root.oninput = () => this.#setEdited(this.root.value !== book.mine(this.#core).comment);
    this.root.onblur = () => this.save();
    this.root.onkeydown = ({ key, isComposing }) => {
      if (["Enter", "Escape"].includes(key) && !isComposing) this.root.blur();
    };
  }

  /** Make what was typed an action. Call it before any other, which then follows the comment. */
  save() {
    if (!this.#isEdited) return;
    this.book.comment(this.#core, this.root.value);
    this.#setEdited(false);
    this.saved();
  }

  show(core) {
    if (this.#isEdited) return;
    this.#core = core;
    this.root.disabled = !core;
    this.root.value = core ? this.book.mine(core).comment : "";
  }

  #setEdited(isEdited) {
    this.#isEdited = isEdited;
    setTyping(isEdited && "comment");
  }
}
