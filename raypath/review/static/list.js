// A scrolling list that builds only the rows in view, so that its length does not matter.

import { el, fill } from "./dom.js";

const ROW_PX = 44;

export class List {
  #items = [];
  #current = null;

  /** `describe(item)` gives {title, detail, mark, done, alarm}. */
  constructor(label, describe, choose) {
    Object.assign(this, { describe, choose, rows: el("div") });
    this.root = el("div.list", { role: "listbox", "aria-label": label, onscroll: () => this.#draw() }, this.rows);
    new ResizeObserver(() => this.#draw()).observe(this.root);
  }

  show(items, current) {
    const index = current === this.#current && items === this.#items ? -1 : items.indexOf(current);
    [this.#items, this.#current] = [items, current];
    this.rows.style.height = `${items.length * ROW_PX}px`;
    if (index >= 0) {
      const [least, most] = [(index + 3) * ROW_PX - this.root.clientHeight, (index - 1) * ROW_PX];
      this.root.scrollTop = Math.min(most, Math.max(least, this.root.scrollTop));
    }
    this.#draw();
  }

  #draw() {
    const first = Math.floor(this.root.scrollTop / ROW_PX);
    const rows = this.#items.slice(first, first + Math.ceil(this.root.clientHeight / ROW_PX) + 1).map((item, index) => {
      const { title, detail, mark, done, alarm } = this.describe(item);
      const properties = { role: "option", "aria-selected": item === this.#current, onclick: () => this.choose(item) };
      const style = { top: `${(first + index) * ROW_PX}px`, height: `${ROW_PX}px` };
      const text = el("span", {}, el("b", {}, title), el("small", {}, detail));
      const className = [done && "done", alarm && "alarming"].filter(Boolean).join(" ");
      return el("div", { ...properties, className, style, title }, mark, text);
    });
    fill(this.rows, rows);
  }
}
