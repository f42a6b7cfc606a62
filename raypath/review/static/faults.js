// Turning the server's refusals into notices, each with the control that mends it.

import { post } from "./api.js";
import { button, el, form } from "./dom.js";
import { clear, notice } from "./notices.js";

const [CHANGED, MOVED] = [409, 410];

/** The notice of `cause` shows if `work` fails, and goes if it succeeds. Gives its value, or undefined. */
export async function reporting(cause, work) {
  try {
    const value = await work;
    clear(cause);
    return value;
  } catch (error) {
    report(cause, error);
    return undefined;
  }
}

export function report(cause, error) {
  notice(cause, error.message, { fault: true, controls: remedy(error) });
}

export function remedy({ status }) {
  if (status === CHANGED) return button("", "Reload", () => location.reload());
  return status === MOVED && folderForm();
}

function folderForm() {
  const folder = el("input", { placeholder: "Its new folder", "aria-label": "New folder", required: true });
  const take = async () => {
    if (await reporting("folder", post("folder", { folder: folder.value }))) location.reload();
  };
  return form(take, folder, el("button", {}, "Use this folder"));
}
