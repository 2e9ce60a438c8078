// @ts-check
// This script renews a page's parts, sends its forms to the API, and follows logs. Any replica may answer any request.

const RENEW_MS = 2000;
const RETRY_MS = 500;
const TIMEOUT_MS = 15000;
const SENDING_TIMEOUT_MS = 120_000;
const MAX_TRIES = 20;
const MAX_LOG_CHARACTERS = 400_000;

/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Field */
/** @typedef {Record<string, any>} Json */

/** @param {number} ms @returns {Promise<void>} */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
/** @param {string} id @returns {HTMLElement} */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {string} selector @param {ParentNode} [within] @returns {HTMLElement[]} */
const all = (selector, within = document) => /** @type {HTMLElement[]} */ ([...within.querySelectorAll(selector)]);

// Desks

/** Each request names the desk that this page shows, since another tab may show another one. */
const desk = all("[data-desk]")[0]?.dataset.desk;
/** @type {Record<string, string>} */
const deskHeader = desk ? { "Cfleet-Desk": desk } : {};

/** A link can send no header, so the cookie keeps the next page on this desk. @returns {void} */
function rememberDesk() {
  if (desk) document.cookie = `desk=${desk}; Path=/; SameSite=Lax`;
}

for (const event of ["focus", "pointerdown", "keydown"]) addEventListener(event, rememberDesk, true);

// Parts

/** The HTML that the server last sent for each part. The page itself may differ, since logs are streamed into it. */
const sent = new Map(all(".part").map((part) => [part.id, part.innerHTML]));
/** The number of the latest request for each part. @type {Map<string, number>} */
const latestRenewals = new Map();
let renewals = 0;

/**
 * Asks the server for the parts that match, and shows them.
 * @param {string} selector
 * @returns {Promise<void>}
 */
async function renew(selector) {
  const ids = all(selector).map((part) => part.id);
  if (ids.length === 0) return;
  const renewal = ++renewals;
  for (const id of ids) latestRenewals.set(id, renewal);
  const fetchParts = async () => {
    const headers = { "X-Parts": ids.join(), ...deskHeader };
    const reply = await fetch(location.href, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (reply.status >= 500) throw new Error(reply.statusText);
    if (!reply.ok) location.reload();
    return new DOMParser().parseFromString(await reply.text(), "text/html");
  };
  // One failure may only be a replica that has just died.
  const page = await fetchParts().catch(fetchParts).catch(() => null);
  // A slow reply must not overwrite a newer one.
  const current = ids.filter((id) => latestRenewals.get(id) === renewal);
  if (current.length > 0) byId("offline").hidden = page !== null;
  for (const fresh of page ? all(".part", page) : []) if (current.includes(fresh.id)) swap(byId(fresh.id), fresh);
}

/**
 * Notes what the user has typed, ticked and opened in a part, and returns a function that puts it back.
 * @param {HTMLElement} part
 * @returns {() => void}
 */
function keepInput(part) {
  const fields = () => /** @type {HTMLInputElement[]} */ (all("[name]", part));
  const details = () => /** @type {HTMLDetailsElement[]} */ (all("details[id]", part));
  /** @param {HTMLInputElement} field @returns {string} */
  const key = (field) => (field.type === "checkbox" ? `${field.name}=${field.value}` : field.name);
  const entered = new Map(fields().map((field) => [key(field), { value: field.value, checked: field.checked }]));
  const opened = new Map(details().map((box) => [box.id, box.open]));
  return () => {
    for (const field of fields()) Object.assign(field, entered.get(key(field)));
    for (const box of details()) box.open = opened.get(box.id) ?? box.open;
  };
}

/**
 * Replaces a part's content, and keeps the focus, the input and the scrolling. A part with selected text is left alone.
 * @param {HTMLElement | null} part
 * @param {HTMLElement} fresh
 * @returns {void}
 */
function swap(part, fresh) {
  const selection = getSelection();
  if (!part || (selection && !selection.isCollapsed && part.contains(selection.anchorNode))) return;
  part.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
  if (sent.get(part.id) === fresh.innerHTML) return;
  sent.set(part.id, fresh.innerHTML);
  const focusable = () => all("a, button, input, summary, [tabindex]", part);
  /** @param {Element | null} element @returns {string} */
  const identity = (element) =>
    element?.getAttribute("href") ?? element?.getAttribute("value") ?? element?.getAttribute("name") ??
    (element?.matches("button") ? `${element.closest("form")?.dataset.route} ${element.textContent}` : null) ??
    element?.closest("details")?.id ?? element?.className ?? "";
  const focused = part.contains(document.activeElement) ? identity(document.activeElement) : null;
  const scrolled = all(".scroll", part).map((box) => [box.scrollLeft, box.scrollTop]);
  const restoreInput = keepInput(part);
  part.replaceChildren(...fresh.childNodes);
  restoreInput();
  all(".chart:hover", part).forEach(showReading);
  all("[data-inspect]", part).forEach(inspect);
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

// Charts

let pointerX = 0;

/**
 * Moves a chart's crosshair to the pointer, and shows the values there. Away from the chart, it shows the latest.
 * @param {HTMLElement} chart
 * @returns {void}
 */
function showReading(chart) {
  /** @type {[number, string[]][]} */
  const readings = JSON.parse(chart.dataset.readings ?? "[]");
  const plot = all("svg", chart)[0].getBoundingClientRect();
  const isPointedAt = chart.matches(":hover");
  const place = isPointedAt ? Math.min(1, Math.max(0, (pointerX - plot.left) / plot.width)) : 1;
  const [, texts] = readings.findLast(([share]) => share <= place) ?? readings[0];
  all("output", chart).forEach((output, index) => (output.textContent = texts[index]));
  for (const line of all(".crosshair", chart)) line.setAttribute("d", isPointedAt ? `M${place * 1000} 0V100` : "");
}

for (const type of ["pointermove", "pointerdown", "pointerout"]) {
  document.addEventListener(type, (event) => {
    pointerX = /** @type {PointerEvent} */ (event).clientX;
    const chart = /** @type {HTMLElement} */ (event.target).closest?.(".chart");
    if (chart instanceof HTMLElement) showReading(chart);
  });
}

// Logs

/**
 * Streams a log into its box. If the stream breaks, it reads the log again and skips what it has shown.
 * @param {HTMLElement} box
 * @returns {Promise<void>}
 */
async function follow(box) {
  const decoder = new TextDecoder();
  const text = box.appendChild(new Text());
  for (let shown = 0; box.isConnected; await sleep(RETRY_MS * 2)) {
    try {
      const reply = await fetch(box.dataset.log ?? "", { headers: deskHeader });
      if (reply.status >= 500 || !reply.body) continue;
      if (!reply.ok) return;
      const reader = reply.body.getReader();
      for (let received = 0; box.isConnected; ) {
        const { done, value } = await reader.read();
        if (done) return;
        const isAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
        text.appendData(decoder.decode(value.subarray(Math.max(0, shown - received)), { stream: true }));
        text.deleteData(0, Math.max(0, text.length - MAX_LOG_CHARACTERS));
        received += value.length;
        shown = Math.max(shown, received);
        if (isAtEnd) box.scrollTop = box.scrollHeight;
      }
      await reader.cancel();
    } catch {
      // The replica has gone, and the next try may reach another.
    }
  }
}

// Forms

/**
 * Returns a field's value as JSON, or `undefined` if it is left out of the request.
 * @param {Field} field
 * @returns {Promise<unknown>}
 */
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
    case "pairs": return pairs(split("\n"));
    case "file": return input.files?.[0] && base64(input.files[0]);
    default: return text;
  }
}

/**
 * Parses lines of `name=value`.
 * @param {string[]} lines
 * @returns {Record<string, string>}
 */
function pairs(lines) {
  const values = new Map();
  for (const line of lines) {
    const [, name, value] = line.match(/^(.+?)\s*=\s*(.*)$/) ?? [];
    if (!name) throw new Error(`“${line}” is not name=value.`);
    if (values.has(name)) throw new Error(`${name} is given twice.`);
    values.set(name, value);
  }
  return Object.fromEntries(values);
}

/** @param {File} file @returns {Promise<string>} */
function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).split(",")[1] ?? "");
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

/**
 * Replaces each `{#name}` with the value of the field `#name`.
 * @param {HTMLFormElement} form
 * @param {string} text
 * @returns {string}
 */
function withValues(form, text) {
  const fields = /** @type {Field[]} */ (all("[name]", form));
  return text.replace(/\{(#\w+)\}/g, (_, name) => fields.find((field) => field.name === name)?.value ?? "");
}

/**
 * Removes from `body` what a field decides, so that an empty field takes a stored value away.
 * @param {Json} body
 * @param {Field} field
 * @returns {void}
 */
function clear(body, field) {
  // In a name such as `sizing.{#sizing}`, the key is chosen by another field, so the old key must go too.
  const path = field.name.replace(/\.\{#.*/, "").split(".");
  const key = path.pop() ?? "";
  const parent = path.reduce((outer, name) => outer?.[name], body);
  if (!parent) return;
  if (field.dataset.as === "item" && parent[key]) {
    // A checkbox decides only its own item, so an item that has no checkbox stays in the list.
    parent[key] = parent[key].filter((/** @type {string} */ item) => item !== field.value);
  } else {
    delete parent[key];
  }
}

/**
 * Builds the request's JSON: it starts from the form's `data-fixed`, and each field replaces its own part.
 * @param {HTMLFormElement} form
 * @returns {Promise<Json>}
 */
async function bodyOf(form) {
  const fields = /** @type {Field[]} */ (all("[name]", form)).filter((field) => !field.name.startsWith("#"));
  const file = /** @type {HTMLInputElement | undefined} */ (all("[data-as=body]", form)[0])?.files?.[0];
  /** @type {Json} */
  const body = JSON.parse((await file?.text()) ?? form.dataset.fixed ?? "{}");
  for (const field of fields) clear(body, field);
  if (form.hasAttribute("data-ticked")) body.instances = tickedRuns().map((box) => box.value);
  for (const field of fields) {
    const value = await valueOf(field);
    if (value === undefined) continue;
    const path = withValues(form, field.name).split(".");
    const key = path.pop() ?? "";
    const parent = path.reduce((outer, name) => (outer[name] ??= {}), body);
    if (field.dataset.as === "item") parent[key] = [...(parent[key] ?? []), value];
    // The fields of single parameters come first, and win over the text with all of them.
    else if (field.dataset.as === "pairs") parent[key] = Object.assign({}, value, parent[key]);
    else parent[key] = value;
  }
  return body;
}

/** @returns {HTMLInputElement[]} */
const tickedRuns = () => /** @type {HTMLInputElement[]} */ (all("[name=run]:checked"));

/** @returns {Record<string, string>} */
function apiHeaders() {
  const csrf = all("meta[name=csrf-token]")[0].getAttribute("content") ?? "";
  return { "X-CSRF-Token": csrf, "Cfleet-Api-Version": "2", ...deskHeader };
}

/**
 * Has cTrader describe a cBot whose parameters are not known yet, and then shows their fields.
 * @param {HTMLElement} note
 * @returns {Promise<void>}
 */
async function inspect(note) {
  const request = { method: "POST", headers: apiHeaders(), body: JSON.stringify({ wait: "10s" }) };
  for (; note.isConnected; await sleep(RENEW_MS)) {
    const answer = await fetch(note.dataset.inspect ?? "", request).then((reply) => reply.json()).catch(() => ({}));
    if (answer.metadata) await renew("#declared");
    if (answer.detail) return void (note.textContent = `${answer.detail}. Type them under “More options”.`);
  }
}

/**
 * Each form's last request, until it is known to have succeeded.
 * @type {WeakMap<HTMLFormElement, {json: string, key: string}>}
 */
const unconfirmed = new WeakMap();

/**
 * Sends a form to the API. A creation whose answer is lost is sent again under the same idempotency key, so it takes
 * effect once. Anything else is sent once, since a late repeat could undo what was done in between.
 * @param {HTMLFormElement} form
 * @param {Json} body
 * @param {string} [route]
 * @returns {Promise<Json>}
 */
async function send(form, body, route = form.dataset.route ?? "") {
  const json = JSON.stringify(body);
  const last = unconfirmed.get(form);
  const key = last?.json === json ? last.key : crypto.getRandomValues(new Uint32Array(4)).join("-");
  unconfirmed.set(form, { json, key });
  const headers = { "Idempotency-Key": key, ...apiHeaders() };
  for (let left = form.hasAttribute("data-creates") ? MAX_TRIES : 1; left > 0; left--, await sleep(RETRY_MS)) {
    const signal = AbortSignal.timeout(SENDING_TIMEOUT_MS);
    const request = { method: form.dataset.method, headers, body: json, signal };
    const reply = await fetch(withValues(form, route), request).catch(() => null);
    const answer = reply?.status === 204 ? {} : await reply?.json().catch(() => null);
    if (answer && reply?.ok) return answer;
    if (answer?.detail && reply?.status !== 503) throw new Error(answer.detail);
    if (reply && !reply.ok && reply.status < 500) throw new Error(`It was refused with ${reply.status}.`);
  }
  throw new Error("There was no answer. It may have been done all the same, so look before you try again.");
}

/**
 * Shows a dialog, and returns whether the user pressed the button `yes`. Without that button, it only informs.
 * @param {string} text
 * @param {{yes?: string, secret?: string}} [options]
 * @returns {Promise<boolean>}
 */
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

/** Opens the "More options" that hide a field, so that it can take the focus. @param {HTMLElement} field */
function openAround(field) {
  field.closest("details")?.setAttribute("open", "");
}

/**
 * Focuses the field that an error message starts with, and returns the message with that field's label in place of its
 * path.
 * @param {HTMLFormElement} form
 * @param {string} message
 * @returns {string}
 */
function pointAtField(form, message) {
  const [, path, problem] = message.match(/^([\w.]+)(?:\[\d+\])?: (.*)$/s) ?? [];
  const field = path && all("[name]", form).find((field) => `.${field.getAttribute("name")}.`.includes(`.${path}.`));
  if (!field) return message;
  openAround(field);
  field.focus();
  return `${field.closest("label")?.firstElementChild?.textContent}: ${problem}`;
}

/**
 * Replaces each `{name}` with what that field shows to the user.
 * @param {HTMLFormElement} form
 * @param {string} text
 * @returns {string}
 */
function withShown(form, text) {
  return text.replace(/\{(\w+)\}/g, (whole, name) => {
    const field = /** @type {Field | null} */ (form.elements.namedItem(name));
    return field instanceof HTMLSelectElement ? field.selectedOptions[0]?.text ?? "" : field?.value ?? whole;
  });
}

/**
 * Returns the form's request, tied to a plan that the user has agreed to. It returns null if they do not agree.
 * @param {HTMLFormElement} form
 * @param {string} yes
 * @returns {Promise<Json | null>}
 */
async function agreedBodyOf(form, yes) {
  const body = await bodyOf(form);
  if (!form.dataset.plan) return body;
  const plan = await send(form, body, form.dataset.plan);
  const hasChanges = plan.changes.some((/** @type {Json} */ change) => change.effect !== "none");
  return (await ask(plan.summary, hasChanges ? { yes } : {})) ? { ...body, basedOn: plan.fingerprint } : null;
}

/**
 * Asks for confirmation if the form wants it, sends the form, and shows the outcome.
 * @param {HTMLFormElement} form
 * @returns {Promise<void>}
 */
async function submit(form) {
  const [button] = all("button", form);
  const [notice] = all(".submit .notice", form);
  const { confirm, reveal, then } = form.dataset;
  if (form.ariaBusy) return;
  const names = form.hasAttribute("data-ticked") ? ["", ...tickedRuns().map((box) => box.ariaLabel)] : [];
  const question = confirm && [withShown(form, confirm), ...names].join("\n");
  if (question && !(await ask(question, { yes: button.textContent ?? "" }))) return;
  form.ariaBusy = "true";
  if (notice) notice.hidden = true;
  try {
    const body = await agreedBodyOf(form, button.textContent ?? "");
    if (!body) return void (form.ariaBusy = null);
    const answer = await send(form, body);
    unconfirmed.delete(form);
    const shortfalls = answer.refusals ?? answer.omissions ?? [];
    if (shortfalls.length > 0) await ask(shortfalls.join("\n"));
    // The form stays busy, so that a second click cannot start the same thing again.
    if (then) return location.assign(then.replace("{id}", answer.id));
    form.reset();
    if (reveal) {
      const what = { secret: "its signing secret", recoveryCodes: "your recovery codes" }[reveal] ?? `its ${reveal}`;
      await ask(`Copy ${what} now. There is no later chance.`, { secret: [answer[reveal]].flat().join(" ") });
    } else if (notice && form.dataset.method === "PUT") {
      await ask("It is changed.");
    }
    await renew(".part");
  } catch (error) {
    const message = error instanceof Error ? error.message : String(error);
    if (notice) Object.assign(notice, { textContent: pointAtField(form, message), hidden: false });
    else await ask(message);
  }
  form.ariaBusy = null;
}

document.addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.hasAttribute("data-ticked") && tickedRuns().length === 0) {
    event.preventDefault();
    return void ask("First tick the bots that you mean.");
  }
  if (!form.dataset.route) return;
  event.preventDefault();
  submit(form);
});

// The browser cannot point at an invalid field that is hidden, so it would refuse the form without a word.
document.addEventListener("invalid", (event) => openAround(/** @type {HTMLElement} */ (event.target)), true);

// Choosing another version of a cBot brings up the fields for its parameters.
document.addEventListener("change", (event) => {
  const { dataset, value } = /** @type {Field} */ (event.target);
  if (!dataset.query) return;
  const address = new URL(location.href);
  address.searchParams.set(dataset.query, value);
  history.replaceState(null, "", address);
  renew("#declared");
});

// A cBot is named after its file, unless it is given another name.
document.addEventListener("change", (event) => {
  const input = /** @type {HTMLInputElement} */ (event.target);
  if (input.accept !== ".algo") return;
  const name = /** @type {HTMLInputElement | null} */ (input.form?.elements.namedItem("name"));
  if (name && !name.value) name.value = input.files?.[0]?.name.replace(/\.algo$/i, "") ?? "";
});

document.addEventListener("click", (event) => {
  const button = /** @type {HTMLElement} */ (event.target).closest("button");
  const root = document.documentElement;
  if (button?.id === "menu") {
    button.ariaExpanded = String(button.ariaExpanded !== "true");
  } else if (button?.id === "theme") {
    const prefersDark = matchMedia("(prefers-color-scheme: dark)").matches;
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : prefersDark;
    root.dataset.theme = isDark ? "light" : "dark";
    document.cookie = `theme=${root.dataset.theme}; Path=/; Max-Age=31536000; SameSite=Lax`;
  } else if (button?.hasAttribute("data-tick-all")) {
    const boxes = /** @type {HTMLInputElement[]} */ (all("[name=run]"));
    const checked = boxes.some((box) => !box.checked);
    for (const box of boxes) box.checked = checked;
  } else if (button?.dataset.save) {
    const href = URL.createObjectURL(new Blob([button.dataset.save]));
    Object.assign(document.createElement("a"), { href, download: button.dataset.name }).click();
  } else if (button?.hasAttribute("data-retry")) {
    // A page with only the menu's part, or none, is an error page, which only a reload can replace.
    if (sent.size > 1) renew(".part");
    else location.reload();
  }
});

// A page that comes back from the browser's history would still have the form busy that led away from it.
addEventListener("pageshow", () => all("form").forEach((form) => (form.ariaBusy = null)));

all("[data-log]").forEach(follow);
all("[data-inspect]").forEach(inspect);
keepRenewing();
