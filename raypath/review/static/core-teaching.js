// Teaching a model: what it asks for, what it makes of the other cores, and the panel that says how far it has come.

import { post } from "./api.js";
import { ASK_EVERY_MS, jobFailure, jobProgress } from "./apply.js";
import { button, count, dialog, el, fill, percent } from "./dom.js";
import { reporting } from "./faults.js";
import { finish, resultsLink } from "./finish.js";
import { clear, notice } from "./notices.js";
import { allSaved } from "./saving.js";

const SLOW_MS = 700;
const WHAT_IT_DOES = "A model learns from each answer, asks for the cores that help it most, and classifies the rest.";
const FIRST_USE = "The first use downloads a small network. Your slides are sent nowhere.";
const GOES_ON = "Some slides are not prepared yet, or were cut again. All answers are kept.";
const OTHER_START = "Teaching last started with another --model, or none. The answers are kept; the checks are not.";
const TOO_EARLY = "Give cores of two classes first";
const BY_HAND = "The cores could not be prepared for teaching. You can still label them by hand.";

export class Teaching {
  root = el("div.teaching", { role: "group", "aria-label": "Teaching" });
  onChange = () => {}; // gets whether the user's own click has changed what is asked
  #state = { stage: "off" };
  #sent = 0;
  #taken = 0; // the number of the last request whose answer was taken
  #timer = 0;
  #cause = null; // of the failure that was last told

  constructor(book, isPossible) {
    this.book = book;
    this.root.hidden = !isPossible;
  }

  get isChecking() {
    return Boolean(this.#state.check);
  }

  /** The cores that are best answered next. In a check only the first may be, and the others are soon to come. */
  get questions() {
    return (this.#state.questions ?? []).map((id) => this.book.byId.get(id));
  }

  /** Goes on with teaching that was started earlier, which may take seconds to load. */
  async open() {
    if (!this.root.hidden) await this.#slowly("ask");
  }

  /** Have the model learn all answers so far. */
  async learn() {
    if (this.book.isTaught && (await allSaved())) await this.#send("ask");
  }

  async #slowly(step) {
    const timer = setTimeout(() => notice("loading", "Loading the model…", { onClose: null }), SLOW_MS);
    await this.#send(step);
    clearTimeout(timer);
    clear("loading");
  }

  async #press(step) {
    if (!(await allSaved())) return;
    await this.#slowly(step);
    this.onChange(this.book.isTaught);
  }

  async #finish() {
    await reporting("finish", finish());
    await this.#send("ask");
    this.onChange(false);
  }

  async #send(step) {
    const number = ++this.#sent;
    const state = await reporting("teaching", post("teaching", { step }));
    if (!state || number < this.#taken) return;
    const isNew = state.stage === "ready" && !this.book.isTaught;
    this.#taken = number;
    this.#state = state;
    this.book.takeGuesses(state);
    this.#render();
    clearTimeout(this.#timer);
    if (state.stage === "encoding") this.#timer = setTimeout(() => this.#poll(), ASK_EVERY_MS);
    if (isNew) await this.book.catchUp(); // a starting model brings its classes
  }

  async #poll() {
    await this.#send("ask");
    if (this.book.isTaught) this.onChange(false);
  }

  #render() {
    const state = this.#state;
    const panels = {
      off: () => this.#offer(state),
      encoding: () => [
        el("h3", {}, "Preparing the cores"),
        jobProgress(state),
        el("small.quiet", {}, "This is done once. Label cores meanwhile: the model will learn from them."),
        button("", "Pause", () => this.#press("pause")),
      ],
      failed: () => [el("p.warning", {}, BY_HAND), el("div.below", {}, this.#start("Try again"), detailsButton(state))],
      ready: () => (state.check ? this.#check(state) : this.#progress(state)),
    };
    this.root.classList.toggle("checking", this.isChecking);
    fill(this.root, panels[state.stage]());
    // The panel is too narrow for the cause, which is the job's last line.
    const cause = state.stage === "failed" ? state.lines.at(-1) : null;
    if (!cause) clear("preparing");
    else if (cause !== this.#cause) notice("preparing", cause, { fault: true });
    this.#cause = cause;
  }

  #start(label) {
    return button("", label, () => this.#press("start"), { className: "primary" });
  }

  #offer({ has_model, was_started, had_other_start }) {
    if (was_started) return [this.#start("Go on teaching"), el("small.quiet", {}, GOES_ON)];
    return [
      this.#start("Start teaching"),
      el("small.quiet", {}, WHAT_IT_DOES, " ", has_model ? "It starts from the model that you gave." : FIRST_USE),
      had_other_start && el("small.warning", {}, OTHER_START),
    ];
  }

  #progress(state) {
    const { labelled, unlabelled, in_doubt, can_tell, can_finish, has_model, trusts_model } = state;
    const origin = trusts_model ? "It builds on the model that you gave." : "The model that you gave is set aside: it is often wrong here.";
    const doubt = `${in_doubt.toLocaleString("en")} of the other ${count(unlabelled, "core")} in doubt`;
    const title = "Answer cores drawn at random, to measure how often the model is right";
    return [
      el("h3", {}, `Teaching: ${labelled.toLocaleString("en")} labelled`),
      can_tell ? el("p.doubt", {}, doubt) : el("p.quiet", {}, "The model starts once it has seen two classes."),
      can_tell && accuracy(state),
      has_model && el("small.quiet", {}, origin),
      el(
        "div.below",
        {},
        button("", "Check", () => this.#press("check"), { disabled: !can_tell || !unlabelled, title }),
        button("", "Finish", () => this.#finish(), { disabled: !can_finish, title: can_finish ? "" : TOO_EARLY }),
      ),
      state.has_results && resultsLink("a", "The results of the last Finish"),
    ];
  }

  #check(state) {
    const { done, cores } = state.check;
    const most = Math.min(cores, done + state.unlabelled);
    return [
      el("h3", {}, `Checking: core ${done + 1} of ${most}`),
      el("progress", { max: most, value: done }),
      el("small.quiet", {}, "These cores are drawn at random. The model's classes are hidden, so as not to sway you."),
      state.estimate && accuracy(state),
      button("", "Stop the check", () => this.#press("stop")),
    ];
  }
}

function detailsButton(failure) {
  return button("", "Details", () => {
    const close = button("", "Close", () => node.close());
    const node = dialog("What the job printed", jobFailure(failure), close);
  });
}

/** The interval is rounded outwards, so that it never claims more than was found. */
function accuracy({ estimate, was_checked }) {
  if (!estimate) {
    const text = was_checked ? "The model has changed since the last check." : "Its accuracy is not checked yet.";
    return el("p.estimate.quiet", {}, text);
  }
  const { low, high, right } = estimate;
  const interval = el("span", {}, `95% interval ${Math.floor(100 * low)}–${Math.ceil(100 * high)}%`);
  const basis = el("small.quiet", {}, `${right} of ${count(estimate.count, "random core")}`);
  return el("p.estimate", {}, el("b", {}, `${percent(estimate.accuracy)} right`), interval, basis);
}
