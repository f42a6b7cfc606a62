// Requests to the server, and the queue that saves answers in order.

const ROOT = new URL("..", import.meta.url);

export const session = { version: "", reviewer: "" };

export function address(name, query = {}) {
  return new URL(`api/${name}?${new URLSearchParams({ ...query, version: session.version })}`, ROOT).href;
}

export function page(name) {
  return new URL(name, ROOT).href;
}

async function ask(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server does not answer. Start `raypath review` again, and open its new link.");
  });
  if (response.ok) return response;
  const text = await response.text();
  const error = new Error(text.startsWith("{") ? JSON.parse(text).error : text);
  throw Object.assign(error, { moved: response.status === 410 });
}

export async function overview() {
  return (await ask(page("overview"))).json();
}

export async function get(name, query) {
  return (await ask(address(name, query))).json();
}

export async function post(name, body) {
  const options = { method: "POST", headers: { "content-type": "application/json" } };
  return (
    await ask(address(name), { ...options, body: JSON.stringify({ ...body, reviewer: session.reviewer }) })
  ).json();
}

/** A decoded image and, where the server gives it, its box in µm. */
export async function picture(name, query) {
  const response = await ask(address(name, query));
  return { bitmap: await createImageBitmap(await response.blob()), box: JSON.parse(response.headers.get("x-box")) };
}

/** `load` with its last `most` promises kept, so that asking early is a prefetch. One that fails is asked for again. */
export function remembering(most, load) {
  const kept = new Map();
  return (...parts) => {
    const key = JSON.stringify(parts);
    let promise = kept.get(key);
    if (!promise) (promise = load(...parts)).catch(() => kept.delete(key));
    kept.delete(key);
    kept.set(key, promise);
    if (kept.size > most) kept.delete(kept.keys().next().value);
    return promise;
  };
}

let last = Promise.resolve();
let [waiting, failed] = [0, false];

/** Send one change after those before it. "Saved" shows only when the server has all of them on disk. */
export function save(name, body) {
  if (!waiting) failed = false;
  waiting += 1;
  showStatus();
  const sent = last.then(() => post(name, body));
  last = sent
    .catch(() => (failed = true))
    .then(() => {
      waiting -= 1;
      showStatus();
    });
  return sent;
}

export function allSaved() {
  return last;
}

function showStatus() {
  const status = document.getElementById("status");
  status.textContent = waiting ? "Saving…" : failed ? "Not saved" : "Saved";
  status.className = failed ? "bad" : "";
}

addEventListener("beforeunload", (event) => waiting && event.preventDefault());
