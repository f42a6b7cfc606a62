// The Biopsies view of a segmenter's results, in which its regions are corrected, the most doubtful first.

import { get, isMine, picture, remembering, session } from "./api.js";
import { button, dialog, el, fill, select } from "./dom.js";
import { reporting } from "./faults.js";
import { Heatmap } from "./heatmap.js";
import { List } from "./list.js";
import { passing } from "./notices.js";
import { boxesMeet, holds, withContext } from "./outlines.js";
import { openPyramid } from "./pyramid.js";
import { RegionBook } from "./region-book.js";
import { answerBar, keysOf, layerButtons, toolBar } from "./region-controls.js";
import { drawRegions } from "./region-drawing.js";
import { describeProgress, describeSlide, slideFacts, whatCheckingMeans } from "./region-facts.js";
import { Tools } from "./region-tools.js";
import { allSaved } from "./saving.js";
import { Sight } from "./sight.js";
import { Viewer } from "./viewer.js";

const predictionsOf = remembering(4, (slide) => get("predictions", { slide }));

export async function correctingView() {
  return new CorrectingView(new RegionBook(await get("correcting")));
}

/** A question is the region that the queue has come to: {rank, slide_id, region_id}. Any other can be picked too. */
class CorrectingView {
  slide = null;
  regions = null; // the model's, on this slide
  region = null;
  question = null;
  isReady = false; // whether the slide, its regions and its corrections have all come
  layers = { heatmap: false, regions: true, annotations: true };
  #earlier = []; // the questions before this one
  #turn = null; // the last wish to go somewhere, which overrules any that is still on its way
  #loading = null;
  #isMoving = false;
  #regionSight = new Sight();
  #viewSight = new Sight();

  constructor(book) {
    Object.assign(this, { book, paint: book.target });
    this.viewer = Object.assign(new Viewer("The slide"), {
      overlay: (context) => drawRegions(context, this),
      onSharp: () => this.#markSeen(),
      onMove: () => this.#viewSight.clear(),
      onClick: (point) => this.#click(point),
    });
    this.tools = new Tools(this.viewer, (drawing) => this.#draw(drawing));
    this.list = new List("Slides", describeSlide, (slide) => this.#showSlide(slide));
    const restart = () => this.#ask(0);
    const classes = book.classes.slice(1).map((name) => [name, name]);
    this.filters = {
      slide: select("Slides", [["", "All slides"], ["one", "This slide"]], restart),
      name: select("Class", [["", "All classes"], ...classes], restart),
      whose: select("State", [["own", "Not answered by you"], ["anyone", "Not answered by anyone"]], restart),
    };
    this.parts = {
      progress: el("div.progress"),
      answers: el("div.toolbar.asking"),
      tools: el("div.toolbar"),
      layers: el("div.below.layers"),
      facts: el("div.facts"),
    };
    const { progress, answers, tools, layers, facts } = this.parts;
    this.root = el(
      "div.columns.correcting",
      {},
      el("aside", {}, el("div.filters", {}, Object.values(this.filters)), progress, this.list.root),
      el("section.stage", {}, this.viewer.root, answers, tools),
      el("aside.details", {}, facts, layers),
    );
    this.keys = keysOf(this);
    book.onChange = () => this.#render();
    book.onUndo = (place) => this.#goTo(place);
  }

  shown() {
    if (!this.slide) this.#ask(0);
  }

  confirm() {
    if (this.tools.hasCorners) this.tools.close();
    else this.#answer(this.region?.name);
  }

  /** With a tool in hand it is the class to draw, and otherwise the region's. */
  choose(label) {
    if (!this.tools.tool) return this.#answer(label);
    this.paint = label;
    this.#render();
  }

  pass() {
    if (this.#isMoving) return;
    if (this.tools.hasCorners) return passing("Close the polygon with Enter first, or drop it with Esc.");
    const rank = this.question?.rank ?? 0;
    this.#ask(this.#isAtQuestion() ? rank + 1 : rank);
  }

  previous() {
    const question = this.#isAtQuestion() ? this.#earlier.pop() : this.question;
    if (question) this.#showQuestion(question);
    else passing("No region came before this one.");
  }

  stepSlide(by) {
    const { slides } = this.book;
    const slide = slides[slides.indexOf(this.slide) + by];
    if (slide) this.#showSlide(slide);
  }

  pick(region, shouldFit) {
    this.#goTo({ ...this.#place(), region_id: region?.region_id, box: shouldFit ? null : this.#viewBox() });
  }

  look(box) {
    this.viewer.fit(withContext(box));
  }

  /** The same tool again is put down. */
  use(tool) {
    if (!this.isReady || this.#isMoving) return;
    this.tools.choose(tool === this.tools.tool ? null : tool);
    this.#render();
  }

  checkView() {
    if (!this.#mayCheck()) return;
    const box = this.#viewBox();
    const meaning = whatCheckingMeans(this.book, this.regions.filter((region) => boxesMeet(region.box, box)));
    this.book.declareChecked(this.slide, this.viewer.bounds(), this.#place());
    passing(`This view is checked. ${meaning} U undoes it.`);
  }

  /** It asks first, since most of the slide may be out of view. */
  checkSlide() {
    if (!this.#mayCheck()) return;
    const { slide } = this;
    const declare = () => {
      node.close();
      this.book.declareChecked(slide, null, this.#place());
    };
    const choices = [button("Enter", "It is checked", declare, { className: "primary" }), button("Esc", "Not yet", () => node.close())];
    const meaning = el("p", {}, whatCheckingMeans(this.book, this.regions));
    const node = dialog(`Have you checked all of ${slide.slide_id}?`, meaning, el("div.below", {}, choices));
  }

  erase() {
    if (this.tools.hasCorners) return this.tools.dropCorner();
    const own = this.isReady && this.region && this.book.answersOn(this.region).find(isMine);
    if (own) this.takeBack(own);
    else passing("You have no answer on this region.");
  }

  takeBack(answer) {
    this.book.takeBack(this.slide, answer, this.#place());
  }

  undo() {
    if (this.tools.hasCorners) this.tools.dropCorner();
    else this.book.history.undo();
  }

  toggle(name) {
    this.layers[name] = !this.layers[name];
    if (name === "heatmap") this.#loadHeatmap();
    this.#render();
  }

  /** Only the queue's own question leads on: a region that was picked is one of several in view. */
  #answer(label) {
    if (!this.region) return passing("No region is chosen. Click one, or press N.");
    if (!this.#regionSight.allows(this.region, "region")) return;
    if (!boxesMeet(this.region.box, this.#viewBox())) {
      this.look(this.region.box);
      this.#regionSight.clear();
      return passing("That key was not taken: the region was out of view.");
    }
    this.book.answer(this.slide, this.region, label, { ...this.#place(), box: null });
    if (this.#isAtQuestion()) this.#ask(this.question.rank + 1);
  }

  #draw(drawing) {
    this.book.draw(this.slide, { ...drawing, label: this.paint }, this.#place());
    this.#regionSight.clear(); // an Enter too many, in closing a polygon, must not accept the region
  }

  #mayCheck() {
    if (this.layers.regions) return this.#viewSight.allows(this.slide, "view");
    passing("The regions are hidden. Show them with R, to see what you accept.");
    return false;
  }

  #isAtQuestion() {
    return Boolean(this.region) && this.region.region_id === this.question?.region_id && this.slide.slide_id === this.question.slide_id;
  }

  #click(point) {
    if (!this.isReady || this.#isMoving) return;
    if (this.tools.tool) this.tools.click(point);
    else this.pick(this.regions.find((region) => holds(region, point)), false);
  }

  /** Go to the queue's first region from the rank `start` on. The server must know every answer to say which that is. */
  async #ask(start) {
    const turn = this.#startMoving();
    this.tools.choose(null);
    const { slide, name, whose } = this.filters;
    const queue = {
      slide: slide.value && (this.slide?.slide_id ?? ""),
      class: name.value,
      reviewer: whose.value === "own" ? session.reviewer : "",
    };
    const question = (await allSaved()) ? await reporting("question", get("question", { ...queue, start })) : undefined;
    if (turn !== this.#turn) return;
    if (question) {
      if (question.rank < start) passing("The queue has come round to the regions that you passed over.");
      if (this.question) this.#earlier.push(this.question);
      return this.#showQuestion(question);
    }
    if (question === null) passing("No region is left in this queue. Look for what the model missed, or press Export.");
    if (!this.slide && this.book.slides.length) return this.#showSlide(this.book.slides[0]);
    this.#stopMoving();
  }

  #showQuestion(question) {
    return this.#goTo({ slide: this.book.byId.get(question.slide_id), region_id: question.region_id, question });
  }

  #showSlide(slide) {
    return this.#goTo({ slide, question: this.filters.slide.value ? null : this.question });
  }

  /** All that shows now, to come back to. */
  #place() {
    return { slide: this.slide, region_id: this.region?.region_id, question: this.question, box: this.#viewBox() };
  }

  #viewBox() {
    const [[left, top], [right, bottom]] = this.viewer.bounds();
    return [left, top, right - left, bottom - top];
  }

  /** Without a `box`, the view fits the region, or else the slide. With one, it moves only if that is out of view. */
  async #goTo({ slide, region_id, question, box }) {
    const turn = this.#startMoving();
    const isSameSlide = slide === this.slide;
    this.question = question;
    if (!isSameSlide || !this.isReady) this.#loading = this.#load(slide);
    await this.#loading;
    if (turn !== this.#turn) return;
    this.region = (this.isReady && this.regions.find((region) => region.region_id === region_id)) || null;
    if (!box) this.viewer.fit(this.region ? withContext(this.region.box) : undefined);
    else if (!isSameSlide || !boxesMeet(box, this.#viewBox())) this.viewer.fit(box);
    this.#stopMoving();
    this.parts.facts.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  }

  #startMoving() {
    this.#isMoving = true;
    this.#regionSight.clear();
    this.#viewSight.clear();
    delete this.viewer.canvas.dataset.stop;
    return (this.#turn = Symbol());
  }

  #stopMoving() {
    this.#isMoving = false;
    this.#render();
  }

  async #load(slide) {
    Object.assign(this, { slide, isReady: false, region: null, heat: null, annotations: null });
    this.tools.choose(null);
    const { slide_id } = slide;
    const work = Promise.all([openPyramid(slide_id), predictionsOf(slide_id), this.book.watch(slide)]);
    this.#render();
    const loaded = await this.viewer.loading(work);
    if (!loaded) return;
    const [pyramid, regions] = loaded;
    Object.assign(this, { regions, isReady: true });
    this.viewer.show({ pyramid });
    this.#loadHeatmap();
    this.#add("annotations", get("annotations", { slide: slide_id }));
  }

  #loadHeatmap() {
    if (!this.layers.heatmap || this.heat || !this.isReady) return;
    const { slide_id, cutoff } = this.slide;
    this.#add("heat", picture("heat", { slide: slide_id }).then((loaded) => new Heatmap(loaded).tint(cutoff)));
  }

  /** A layer that the regions can be judged without. */
  async #add(name, work) {
    const { slide } = this;
    const layer = await reporting(name, work);
    if (slide !== this.slide) return;
    this[name] = layer;
    this.#render();
  }

  #markSeen() {
    if (!this.isReady || this.#isMoving) return;
    this.#viewSight.add(this.slide);
    if (this.region) this.#regionSight.add(this.region);
    this.viewer.canvas.dataset.stop = this.region?.region_id ?? this.slide.slide_id;
  }

  #render() {
    const { parts, book } = this;
    this.list.show(book.slides, this.slide);
    this.viewer.redraw();
    fill(parts.progress, describeProgress(book));
    fill(parts.answers, answerBar(this));
    fill(parts.tools, toolBar(this));
    fill(parts.layers, layerButtons(this));
    fill(parts.facts, this.slide && slideFacts(this));
  }
}
