// Requests to the server. One that gets no answer is sent again until it does, so every request must be safe to repeat.

import { button } from "./dom.js";
import { clear, notice } from "./notices.js";

const ROOT = new URL("..", import.meta.url);
const [FIRST_PAUSE_MS, LONGEST_PAUSE_MS] = [500, 5000];
const NO_ANSWER = "The server does not answer. If `raypath review` was stopped, start it again, and go on in its new link.";

export const session = { version: "", reviewer: "" };

/** Whether an answer is this reviewer's. Case does not matter in a name. */
export function isMine({ reviewer }) {
  return reviewer.toLowerCase() === session.reviewer.toLowerCase();
}

/** The server's final no. `status` is HTTP's. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function address(name, query = {}) {
  return new URL(`api/${name}?${new URLSearchParams({ ...query, version: session.version })}`, ROOT).href;
}

export function page(name) {
  return new URL(name, ROOT).href;
}

export async function overview() {
  return json(await ask(page("overview")));
}

export async function get(name, query) {
  return json(await ask(address(name, query)));
}

/** `onStall` is called each time that it does not get through. */
export async function post(name, body, onStall) {
  const signed = JSON.stringify({ reviewer: session.reviewer, ...body });
  const options = { method: "POST", headers: { "content-type": "application/json" }, body: signed };
  return json(await ask(address(name), options, onStall));
}

/** The rows of a table from the server, each as an object. */
export function records({ columns, rows }) {
  return rows.map((row) => {
    const record = {};
    columns.forEach((name, index) => (record[name] = row[index]));
    return record;
  });
}

/** A decoded image and, where the server gives it, its box in µm. */
export async function picture(name, query) {
  const { body, headers } = await ask(address(name, query));
  return { bitmap: await createImageBitmap(body), box: JSON.parse(headers.get("x-box")) };
}

/** `load` with its last `most` promises kept, so that asking early is a prefetch. One that fails is asked for again. */
export function remembering(most, load) {
  const kept = new Map();
  return (...parts) => {
    const key = JSON.stringify(parts);
    let promise = kept.get(key);
    if (!promise) {
      promise = load(...parts);
      promise.catch(() => kept.delete(key));
    }
    kept.delete(key);
    kept.set(key, promise);
    if (kept.size > most) kept.delete(kept.keys().next().value);
    return promise;
  };
}

async function json({ body }) {
  return JSON.parse(await body.text());
}

const stalled = new Map(); // the requests that have not got through, each with the function that ends its pause

async function ask(url, options, onStall = () => {}) {
  const request = Symbol(url);
  for (let pause = FIRST_PAUSE_MS; ; pause = Math.min(2 * pause, LONGEST_PAUSE_MS)) {
    const answer = await askOnce(url, options);
    if (answer.status < 500) {
      if (stalled.delete(request) && !stalled.size) clear("stalled");
      if (answer.error) throw new Refusal(answer.status, answer.error);
      return answer;
    }
    const controls = button("", "Try now", tryNow);
    notice("stalled", `${answer.error} The page keeps trying.`, { fault: true, controls, onClose: null });
    onStall();
    await new Promise((wake) => {
      stalled.set(request, wake);
      setTimeout(wake, pause);
    });
  }
}

async function askOnce(url, options) {
  try {
    const response = await fetch(url, options);
    const { status, headers } = response;
    if (response.ok) return { status, headers, body: await response.blob() };
    const text = await response.text();
    return { status, error: text.startsWith("{") ? JSON.parse(text).error : text || `Error ${status}.` };
  } catch {
    return { status: Infinity, error: NO_ANSWER };
  }
}

function tryNow() {
  for (const wake of stalled.values()) wake();
}

addEventListener("online", tryNow);
