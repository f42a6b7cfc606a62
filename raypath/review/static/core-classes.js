// The dialog in which classes are named, and misspelt ones mended.

import { classKey } from "./core-map.js";
import { button, dialog, el, fill, form, swatch } from "./dom.js";

const LONGEST_NAME = 40;
const HOW = "Renaming a class changes everyone's answers with it. To mend a misspelt double, give it the right one's name.";

export function nameClasses(book) {
  const field = (label, value = "") => el("input", { "aria-label": label, value, required: true, maxLength: LONGEST_NAME });
  const rows = el("div.classes");
  const refusal = el("p.warning", { hidden: true });
  const change = async (old, name) => {
    try {
      await book.changeClass(old, name);
    } catch (error) {
      return Object.assign(refusal, { textContent: error.message, hidden: false });
    }
    refusal.hidden = true;
    if (old) fill(rows, book.classes.map(row));
    else node.close();
  };
  const row = (name) => {
    const mark = [el("kbd", {}, classKey(book, name)), swatch(book.colours.get(name))];
    if (!book.named.includes(name)) return el("div", {}, mark, name);
    const renamed = field(`Name of ${name}`, name);
    const remove = button("", "Remove", () => change(name, null));
    return form(() => change(name, renamed.value), mark, renamed, el("button", {}, "Rename"), remove);
  };
  const added = Object.assign(field("New class"), { placeholder: "A new class, such as stroma", autofocus: true });
  const node = dialog(
    "Classes",
    fill(rows, book.classes.map(row)),
    form(() => change(null, added.value), added, el("button.primary", {}, "Add")),
    refusal,
    book.named.length > 0 && el("p.quiet", {}, HOW),
    button("", "Close", () => node.close()),
  );
}
