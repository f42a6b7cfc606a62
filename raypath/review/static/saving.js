// The one way to save, and to undo. Actions reach the server one at a time, in the order in which they were made.
//
// An action is {what, subject, request, ended, inverse, show}:
//   what       names it to the user, as in "giving tumor to a_r03c04"
//   subject    is the core, slide or crop that it changes
//   request()  gives [name, body], or null if there is nothing to send. It is called once, when all before it have ended
//   ended(answer)  is called with the server's answer, or with undefined if nothing was saved
//   inverse()  gives the action that takes it back
//   show()     brings its subject on screen

import { post } from "./api.js";
import { remedy } from "./faults.js";
import { clear, notice, passing } from "./notices.js";

const MOST_NAMED = 20;
const KEEP_UP_MS = 4000;

const queue = []; // the actions that are not yet on disk
const refused = new Map(); // by subject: {what, error}, until the subject is saved or the notice is closed
let drained = Promise.resolve();
let isStalled = false;
let typed = null; // what a field holds that is not yet an action
let hasSaved = false;
let ended = 0; // how many actions have

/** A record that the server holds, with the changes to it that are still on their way. */
export class Stored {
  #unsaved = [];

  constructor(saved) {
    this.saved = saved;
  }

  get now() {
    return this.#unsaved.length ? Object.assign({}, this.saved, ...this.#unsaved) : this.saved;
  }

  /** The fields that would take `fields` back. */
  before(fields) {
    return Object.fromEntries(Object.keys(fields).map((name) => [name, this.now[name]]));
  }

  /** They count at once. Gives the function to call with the server's answer. */
  change(fields) {
    this.#unsaved.push(fields);
    return (answer) => {
      this.#unsaved.shift();
      if (answer !== undefined) this.saved = { ...this.saved, ...fields };
    };
  }
}

/** A view's actions, as far back as the page's loading. */
export class History {
  #done = [];

  get isEmpty() {
    return !this.#done.length;
  }

  do(action) {
    this.#done.push(action);
    enqueue(action, () => (this.#done = this.#done.filter((other) => other !== action)));
  }

  undo() {
    const action = this.#done.pop();
    if (!action) return passing("There is nothing to undo.");
    const inverse = { ...action.inverse(), what: `undoing ${action.what}`, subject: action.subject };
    enqueue(inverse, () => this.#done.push(action));
    action.show();
    passing(`Undid ${action.what}.`);
  }
}

/** `what` names the text in a field that is not yet an action, such as "comment". It is false if there is none. */
export function setTyping(what) {
  typed = what;
  showStatus();
}

/** Waits for the actions so far. Gives false at once, and tells the user, if they are not getting through. */
export async function allSaved() {
  if (isStalled) {
    passing("That has to wait until all is saved.");
    return false;
  }
  await drained;
  return true;
}

/** Keep up with other tabs and reviewers: `take` gets what `read()` gives, every few seconds. Gives a way to ask now. */
export function keepUp(read, take) {
  const catchUp = async () => {
    const endedBefore = ended;
    const news = await read().catch(() => null); // the frame says what is wrong
    // What was read while a save was on its way may be older than that save.
    if (news && !queue.length && ended === endedBefore) take(news);
  };
  const later = () => setTimeout(() => catchUp().then(later), KEEP_UP_MS);
  later();
  return catchUp;
}

function enqueue(action, onRefusal) {
  queue.push(action);
  drained = drained.then(() => send(action, onRefusal)).catch(reportError);
  showStatus();
}

async function send(action, onRefusal) {
  const stall = () => {
    isStalled = true;
    showStatus();
  };
  let answer;
  try {
    const request = action.request();
    if (request) answer = await post(...request, stall);
    if (request) refused.delete(action.subject);
    hasSaved = true;
  } catch (error) {
    refused.set(action.subject, { what: action.what, error });
    onRefusal();
  }
  queue.shift();
  ended += 1;
  isStalled = false;
  showStatus();
  action.ended(answer);
}

function showStatus() {
  const hasFailed = isStalled || refused.size > 0;
  const status = document.getElementById("status");
  status.className = hasFailed ? "bad" : "";
  if (hasFailed) status.textContent = "Not saved";
  else if (typed) status.textContent = `Enter saves the ${typed}`;
  else if (queue.length) status.textContent = "Saving…";
  else status.textContent = hasSaved ? "Saved" : "";
  showStalled();
  showRefused();
}

function showStalled() {
  if (!isStalled) return clear("waiting");
  notice("waiting", `Not saved yet: ${named(queue)}. Leaving this page loses that.`, { fault: true, onClose: null });
}

function showRefused() {
  const actions = [...refused.values()];
  if (!actions.length) return clear("refused");
  const { error } = actions.at(-1);
  const onClose = () => {
    refused.clear();
    hasSaved = false;
    showStatus();
  };
  notice("refused", `Not saved: ${named(actions)}. ${error.message}`, { fault: true, controls: remedy(error), onClose });
}

function named(actions) {
  const first = actions.slice(0, MOST_NAMED).map(({ what }) => what);
  return first.join("; ") + (actions.length > MOST_NAMED ? `; and ${actions.length - MOST_NAMED} more` : "");
}

addEventListener("beforeunload", (event) => {
  if (queue.length || typed) event.preventDefault();
});
