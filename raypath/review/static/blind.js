// Blind re-evaluation: a first label, a second label and a confidence for the centre of each crop.

import { get, picture, remembering, save, session } from "./api.js";
import { button, count, el, fill } from "./dom.js";
import { stepKeys } from "./list.js";
import { clear, notice, report, unsaved } from "./notices.js";
import { strokeWithHalo, Viewer } from "./viewer.js";

const CONFIDENCES = [0, 1, 2, 3, 4];
const AHEAD = 3;
const cropPicture = remembering(4 * AHEAD, (id) => picture("crop", { id }));

export async function blindView(run) {
  return new BlindView(
    run.classes.map(([name]) => name),
    await get("crops", { reviewer: session.reviewer }),
  );
}

class BlindView {
  crop = null;
  draft = []; // the first label, and then the second or null
  marked = true;
  pictureless = true;
  history = [];

  constructor(classes, { crops, mpp }) {
    Object.assign(this, { classes, crops, mpp, facts: el("div.facts"), progress: el("div.progress") });
    this.viewer = Object.assign(new Viewer("The crop"), { overlay: (context) => this.markCentre(context) });
    const panel = el("aside.details", {}, this.progress, this.facts);
    this.root = el("div.columns.two", {}, el("section.stage", {}, this.viewer.root), panel);
    const toggleMark = () => {
      this.marked = !this.marked;
      this.viewer.redraw();
    };
    this.keys = [
      {
        on: [..."0123456789"],
        label: "0–9",
        does: "The first label, the second label, and then the confidence",
        action: (key) => this.digit(key),
      },
      {
        on: [" ", "Enter"],
        label: "Space",
        does: "No second label",
        action: () => this.draft.length === 1 && this.label(1, null),
      },
      { on: ["u", "Backspace"], label: "U", does: "Undo a step, or the last reading", action: () => this.undo() },
      { on: ["m"], label: "M", does: "Hide or show the marks around the centre", action: toggleMark },
      ...stepKeys("crop", (by) => this.go(crops[crops.indexOf(this.crop) + by] ?? this.crop)),
      ...this.viewer.keys,
    ];
  }

  shown() {
    this.go(this.crops.find((crop) => !crop.first) ?? this.crops[0]);
  }

  async go(crop) {
    Object.assign(this, { crop, draft: [], pictureless: true });
    delete this.viewer.canvas.dataset.crop;
    clear("end");
    this.viewer.show({});
    this.render();
    const { bitmap } = (await cropPicture(crop.crop_id).catch(report)) ?? {};
    if (!bitmap || crop !== this.crop) return;
    this.pictureless = false;
    const [width, height] = [bitmap.width * this.mpp, bitmap.height * this.mpp];
    this.viewer.show({ picture: { bitmap, box: [-width / 2, -height / 2, width, height] } });
    this.viewer.canvas.dataset.crop = crop.crop_id;
    for (const other of this.unread().slice(0, AHEAD)) cropPicture(other.crop_id);
  }

  /** The other crops without a reading, from this one on and round again. */
  unread() {
    const index = this.crops.indexOf(this.crop);
    return [...this.crops.slice(index + 1), ...this.crops.slice(0, index)].filter(
      (crop) => !crop.first && !crop.sending,
    );
  }

  digit(key) {
    if (this.draft.length === 2) return key <= 4 && this.finish(Number(key));
    if (this.classes[key - 1]) this.label(this.draft.length, this.classes[key - 1]);
    else if (key === "0" && this.draft.length) this.label(1, null);
  }

  label(step, name) {
    if (this.pictureless) return notice("end", "That key was not taken: a crop can be read only once it shows.");
    this.draft = step ? [this.draft[0], name === this.draft[0] ? null : name] : [name];
    this.render();
  }

  finish(confidence) {
    const { crop, draft } = this;
    if (!draft.length) return;
    this.history.push([crop, { first: crop.first, second: crop.second, confidence: crop.confidence }]);
    this.send(crop, { first: draft[0], second: draft[1] ?? null, confidence });
    const [next] = this.unread();
    this.go(next ?? crop);
    if (!next) notice("end", "That was the last crop. Thank you.");
  }

  undo() {
    if (this.draft.length) {
      this.draft.pop();
      this.render();
    } else if (this.history.length) {
      const [crop, before] = this.history.pop();
      this.send(crop, before);
      this.go(crop);
    }
  }

  async send(crop, reading) {
    crop.sending = true;
    try {
      await save("reading", { crop_id: crop.crop_id, ...reading });
      Object.assign(crop, reading);
    } catch (error) {
      unsaved(`crop ${this.crops.indexOf(crop) + 1}`, error); // the view stays, or keys would go to the wrong crop
    }
    crop.sending = false;
    this.render();
  }

  markCentre(context) {
    if (!this.marked) return;
    const [x, y] = this.viewer.toScreen(0, 0);
    context.beginPath();
    for (const [across, down] of [
      [1, 0],
      [-1, 0],
      [0, 1],
      [0, -1],
    ]) {
      context.moveTo(x + 34 * across, y + 34 * down);
      context.lineTo(x + 54 * across, y + 54 * down);
    }
    strokeWithHalo(context, "#1d232a", 2);
  }

  render() {
    const { crop, crops, draft } = this;
    const read = crops.filter(({ first }) => first).length;
    fill(
      this.progress,
      `${read} of ${count(crops.length, "crop")} read`,
      el("progress", { max: crops.length, value: read }),
    );
    const given = draft.length || !crop.first ? draft : [crop.first, crop.second, crop.confidence];
    const option = (step, key, text, value, action) =>
      button(key.length !== 2 && key, text, action, {
        "aria-pressed": given[step] === value,
        disabled: step > 0 && !draft.length,
      });
    const labels = (step) =>
      this.classes.map((name, index) => option(step, String(index + 1), name, name, () => this.label(step, name)));
    const steps = [
      ["First label", labels(0)],
      ["Second label, if in doubt", [labels(1), option(1, "Space", "none", null, () => this.label(1, null))]],
      [
        "Confidence: 0 undecided, 4 high",
        CONFIDENCES.map((level) => option(2, "", String(level), level, () => this.finish(level))),
      ],
    ];
    fill(
      this.facts,
      el("h2", {}, `Crop ${crops.indexOf(crop) + 1}`),
      el("p.quiet", {}, "Judge the centre only. The rest is context."),
      steps.map(([title, options], step) =>
        el("fieldset", { "aria-current": step === draft.length }, el("legend", {}, title), options),
      ),
      button("U", "Undo", () => this.undo()),
    );
  }
}
