// @ts-check
// Renews a page's parts, sends its forms to the API, and follows logs. Each request may go to any replica.

const RENEW_MS = 2000;
const RETRY_MS = 500;
const TIMEOUT_MS = 15000;
const SENDING_TIMEOUT_MS = 120_000;
const TRIES = 20;
const LONGEST_LOG = 400_000;

/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Field */
/** @typedef {Record<string, any>} Json */

/** @param {number} ms @returns {Promise<void>} */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
/** @param {string} id @returns {HTMLElement} */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {string} selector @param {ParentNode} [within] @returns {HTMLElement[]} */
const all = (selector, within = document) => /** @type {HTMLElement[]} */ ([...within.querySelectorAll(selector)]);

// Parts

/** What the server last sent for each part, which the browser may have added to since. */
const sent = new Map(all(".part").map((part) => [part.id, part.innerHTML]));
let latestRenewal = 0;

/** @param {string} selector @returns {Promise<void>} */
async function renew(selector) {
  const ids = all(selector).map((part) => part.id);
  if (ids.length === 0) return;
  const renewal = ++latestRenewal;
  const ask = async () => {
    const reply = await fetch(location.href, { headers: { "X-Parts": ids.join() }, signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (reply.status >= 500) throw new Error(reply.statusText);
    if (!reply.ok) location.reload();
    return new DOMParser().parseFromString(await reply.text(), "text/html");
  };
  // One failure may only be a replica that has just died.
  const page = await ask().catch(ask).catch(() => null);
  if (renewal !== latestRenewal) return;
  byId("offline").hidden = page !== null;
  for (const fresh of page ? all(".part", page) : []) swap(byId(fresh.id), fresh);
}

/** Keeps the focus and the scrolling. @param {HTMLElement | null} part @param {HTMLElement} fresh @returns {void} */
function swap(part, fresh) {
  const selection = getSelection();
  if (!part || (selection && !selection.isCollapsed && part.contains(selection.anchorNode))) return;
  part.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
  if (sent.get(part.id) === fresh.innerHTML) return;
  sent.set(part.id, fresh.innerHTML);
  const focusable = () => all("a, button, [tabindex]", part);
  /** @param {Element | null} element @returns {string} */
  const identity = (element) => element?.getAttribute("href") ?? element?.closest("form")?.dataset.route ?? element?.className ?? "";
  const focused = part.contains(document.activeElement) ? identity(document.activeElement) : null;
  const scrolled = all(".scroll", part).map((box) => [box.scrollLeft, box.scrollTop]);
  part.replaceChildren(...fresh.childNodes);
  all(".scroll", part).forEach((box, index) => box.scrollTo(scrolled[index]?.[0] ?? 0, scrolled[index]?.[1] ?? 0));
  focusable().find((element) => identity(element) === focused)?.focus({ preventScroll: true });
  all("[data-log]", part).forEach(follow);
}

/** @returns {Promise<never>} */
async function keepRenewing() {
  await renew(".part[data-later]");
  for (;;) {
    await sleep(RENEW_MS);
    if (!document.hidden) await renew(".part[data-live]");
  }
}

// Logs

/** Picks up where it left off if the stream breaks. @param {HTMLElement} box @returns {Promise<void>} */
async function follow(box) {
  const [decoder, text] = [new TextDecoder(), box.appendChild(new Text())];
  for (let shown = 0; box.isConnected; await sleep(RETRY_MS * 2)) {
    try {
      const reply = await fetch(box.dataset.log ?? "");
      if (reply.status >= 500 || !reply.body) continue;
      if (!reply.ok) return;
      const reader = reply.body.getReader();
      for (let received = 0; box.isConnected; ) {
        const { done, value } = await reader.read();
        if (done) return;
        const isAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
        text.appendData(decoder.decode(value.subarray(Math.max(0, shown - received)), { stream: true }));
        text.deleteData(0, Math.max(0, text.length - LONGEST_LOG));
        shown = Math.max(shown, (received += value.length));
        if (isAtEnd) box.scrollTop = box.scrollHeight;
      }
      await reader.cancel();
    } catch {
      // Its replica has gone.
    }
  }
}

// Forms

/** `undefined` for what is left out. @param {Field} field @returns {Promise<unknown>} */
async function valueOf(field) {
  const input = /** @type {HTMLInputElement} */ (field);
  const text = field.dataset.as === "exact" ? field.value : field.value.trim();
  /** @param {string} separator @returns {string[]} */
  const split = (separator) => text.split(separator).map((item) => item.trim()).filter(Boolean);
  if (text === "" || (input.type === "checkbox" && !input.checked)) return undefined;
  switch (field.dataset.as) {
    case "flag": return true;
    case "number": return Number(text);
    case "list": return split(",");
    case "lines": return split("\n");
    case "tick": return all(`[name="${field.name}"]:checked`, field.form ?? document).map((box) => box.getAttribute("value"));
    case "pairs": return pairs(split("\n"));
    case "file": return input.files?.[0] && base64(input.files[0]);
    default: return text;
  }
}

/** @param {string[]} lines @returns {Record<string, string>} */
function pairs(lines) {
  const values = new Map();
  for (const line of lines) {
    const [, name, value] = line.match(/^(.+?)\s*=\s*(.*)$/) ?? [];
    if (!name || values.has(name)) throw new Error(name ? `${name} is given twice.` : `“${line}” is not name=value.`);
    values.set(name, value);
  }
  return Object.fromEntries(values);
}

/** @param {File} file @returns {Promise<string>} */
function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(String(reader.result).split(",")[1] ?? ""), onerror: () => reject(reader.error) });
    reader.readAsDataURL(file);
  });
}

/** A form's last request that is not known to have succeeded. @type {WeakMap<HTMLFormElement, {json: string, key: string}>} */
const unsettled = new WeakMap();

/** A creation whose answer is lost is sent again under the same key, so it takes effect once. Anything
 * else is sent once, since a late repeat could undo what was done in between.
 * @param {HTMLFormElement} form @returns {Promise<Json>} */
async function send(form) {
  const fields = /** @type {Field[]} */ (all("[name]", form));
  /** @param {string} text @returns {string} */
  const filled = (text) => text.replace(/\{(#\w+)\}/g, (_, name) => fields.find((field) => field.name === name)?.value ?? "");
  const file = /** @type {HTMLInputElement | undefined} */ (all("[data-as=body]", form)[0])?.files?.[0];
  /** @type {Json} */
  const body = JSON.parse((await file?.text()) ?? form.dataset.fixed ?? "{}");
  for (const field of fields.filter((field) => !field.name.startsWith("#"))) {
    const [value, path] = [await valueOf(field), filled(field.name).split(".")];
    if (value !== undefined) path.slice(0, -1).reduce((inner, key) => (inner[key] ??= {}), body)[path.at(-1) ?? ""] = value;
  }
  const [json, last] = [JSON.stringify(body), unsettled.get(form)];
  const key = last?.json === json ? last.key : crypto.getRandomValues(new Uint32Array(4)).join("-");
  unsettled.set(form, { json, key });
  const csrf = all("meta[name=csrf-token]")[0].getAttribute("content") ?? "";
  const headers = { "X-CSRF-Token": csrf, "Idempotency-Key": key, "Cfleet-Api-Version": "2" };
  for (let left = form.hasAttribute("data-creates") ? TRIES : 1; left > 0; left--, await sleep(RETRY_MS)) {
    const request = { method: form.dataset.method, headers, body: json, signal: AbortSignal.timeout(SENDING_TIMEOUT_MS) };
    const reply = await fetch(filled(form.dataset.route ?? ""), request).catch(() => null);
    const answer = reply?.status === 204 ? {} : await reply?.json().catch(() => null);
    if (answer && reply?.ok) return answer;
    if (answer?.detail && reply?.status !== 503) throw new Error(answer.detail);
    if (reply && !reply.ok && reply.status < 500) throw new Error(`It was refused with ${reply.status}.`);
  }
  throw new Error("There was no answer. It may have been done all the same, so look before you try again.");
}

/** @param {string} text @param {{yes?: string, secret?: string}} [options] @returns {Promise<boolean>} */
function ask(text, { yes, secret } = {}) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));
  const box = /** @type {HTMLInputElement} */ (byId("dialog-secret"));
  byId("dialog-text").textContent = text;
  byId("dialog-no").textContent = yes ? "Go back" : "Close";
  Object.assign(byId("dialog-yes"), { textContent: yes, hidden: !yes });
  Object.assign(box, { value: secret ?? "", hidden: !secret });
  dialog.returnValue = "";
  dialog.showModal();
  if (secret) box.select();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

/** Goes to the field that the message starts with, and calls it by its label.
 * @param {HTMLFormElement} form @param {string} message @returns {string} */
function blame(form, message) {
  const [, path, flaw] = message.match(/^([\w.]+)(?:\[\d+\])?: (.*)$/s) ?? [];
  const field = path && all("[name]", form).find((field) => `.${field.getAttribute("name")}.`.includes(`.${path}.`));
  if (!field) return message;
  field.focus();
  return `${field.closest("label")?.firstElementChild?.textContent}: ${flaw}`;
}

/** @param {HTMLFormElement} form @param {string} text @returns {string} */
function withShown(form, text) {
  return text.replace(/\{(\w+)\}/g, (whole, name) => {
    const field = /** @type {Field | null} */ (form.elements.namedItem(name));
    return field instanceof HTMLSelectElement ? field.selectedOptions[0]?.text ?? "" : field?.value ?? whole;
  });
}

/** @param {HTMLFormElement} form @returns {Promise<void>} */
async function submit(form) {
  const [[button], [notice]] = [all("button", form), all(".submit .notice", form)];
  const { confirm, reveal, then } = form.dataset;
  if (form.ariaBusy || (confirm && !(await ask(withShown(form, confirm), { yes: button.textContent ?? "" })))) return;
  form.ariaBusy = "true";
  if (notice) notice.hidden = true;
  try {
    const answer = await send(form);
    unsettled.delete(form);
    // It stays busy, so that a second click cannot start the same thing again.
    if (then) return location.assign(then.replace("{id}", answer.id));
    form.reset();
    if (reveal) await ask(`Copy its ${reveal === "secret" ? "signing secret" : reveal} now. It is not shown again.`, { secret: answer[reveal] });
    else if (notice && form.dataset.method === "PUT") await ask("It is changed.");
    await renew(".part");
  } catch (error) {
    const message = error instanceof Error ? error.message : String(error);
    if (notice) Object.assign(notice, { textContent: blame(form, message), hidden: false });
    else await ask(message);
  }
  form.ariaBusy = null;
}

document.addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (!form.dataset.route) return;
  event.preventDefault();
  submit(form);
});

// A cBot is named after its file, unless it is given another name.
document.addEventListener("change", (event) => {
  const input = /** @type {HTMLInputElement} */ (event.target);
  const name = /** @type {HTMLInputElement | null} */ (input.accept === ".algo" ? input.form?.elements.namedItem("name") : null);
  if (name && !name.value) name.value = input.files?.[0]?.name.replace(/\.algo$/i, "") ?? "";
});

document.addEventListener("click", (event) => {
  const button = /** @type {HTMLElement} */ (event.target).closest("button");
  const root = document.documentElement;
  if (button?.id === "menu") {
    button.ariaExpanded = String(button.ariaExpanded !== "true");
  } else if (button?.id === "theme") {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    document.cookie = `theme=${(root.dataset.theme = isDark ? "light" : "dark")}; Path=/; Max-Age=31536000; SameSite=Lax`;
  } else if (button?.dataset.save) {
    const href = URL.createObjectURL(new Blob([button.dataset.save]));
    Object.assign(document.createElement("a"), { href, download: button.dataset.name }).click();
  } else if (button?.hasAttribute("data-retry")) {
    if (sent.size > 1) renew(".part");
    else location.reload();
  }
});

// A page that comes back from the browser's history is as busy as it was left.
addEventListener("pageshow", () => all("form").forEach((form) => (form.ariaBusy = null)));

all("[data-log]").forEach(follow);
keepRenewing();
