// The pieces that screens are made of.

import { h } from "./dom.js";
import { ask, attempt, cancel, fileLink, finished, isActive, isDone, jobOf, redraw, set, start, state, upload } from "./store.js";
import { ofTarget, resultsOf } from "./work.js";

const SLOW_SECONDS = 20;
const ICONS = {
  table: "M4 5h16v14H4zM4 10h16M10 5v14",
  sliders: "M4 7h9m4 0h3M4 17h3m4 0h9M15 4v6M9 14v6",
  bars: "M5 20V11m7 9V4m7 16v-6",
  curve: "M4 4v16h16M7 15c4 0 4-8 8-8 2 0 3 2 5 3",
  flag: "M6 21V4h12l-3 4.5 3 4.5H6",
  target: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zm0 5a4 4 0 1 0 0 8 4 4 0 0 0 0-8z",
  pulse: "M3 12h4l3-7 4 14 3-7h4",
  down: "M12 4v11m-5-5 5 5 5-5M5 20h14",
  up: "M12 16V5m-5 5 5-5 5 5M5 20h14",
  tools: "M4 4h6v6H4zm10 0h6v6h-6zM4 14h6v6H4zm13 0v6m-3-3h6",
  warning: "M12 4 2.5 20h19zm0 6v4.5m0 2.5v.5",
  info: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zm0 8v5m0-8.5v.5",
  tick: "m5 12.5 4.5 4.5L19 7.5",
  cross: "m7 7 10 10M17 7 7 17",
  next: "M5 12h14m-5-5 5 5-5 5",
  locked: "M6 11h12v9H6zm3 0V8a3 3 0 0 1 6 0v3",
  unlocked: "M6 11h12v9H6zm3 0V7a3 3 0 0 1 6-.5",
};

export const icon = (name) => h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": true }, h("path", { d: ICONS[name] }));

// Numbers

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share) => (share > 0 && share < 0.001 ? "<0.1%" : share < 1 && share > 0.999 ? ">99.9%" : `${(100 * share).toFixed(1)}%`);
export const sentence = (name) => name[0].toUpperCase() + name.slice(1).replace(/[-_]/g, " ");

/** An estimate: four digits, its whole part, or as many as show a hundredth of `spread`. */
export function amount(value, spread = 0) {
  if (value == null) return "–";
  const whole = Math.floor(Math.log10(Math.abs(value) || 1)) + 1;
  const digits = Math.max(4, whole, spread > 0 ? whole + 2 - Math.floor(Math.log10(spread)) : 0);
  return value.toLocaleString("en", { maximumSignificantDigits: Math.min(digits, 15) });
}

/** One of the user's own values. Four digits may be a year, so commas begin at five. */
export function given(value) {
  if (typeof value !== "number") return String(value ?? "").replace(/ 00:00:00(\.0+)?$|\.000000$/, "");
  const isTyped = Number(value.toPrecision(10)) === value;
  return isTyped ? value.toLocaleString("en", { maximumSignificantDigits: 10, useGrouping: Math.abs(value) >= 1e4 }) : amount(value);
}

/** A function that words a column's estimates, all with the decimals that a typical one needs. */
export function aligned(values) {
  const sizes = values.filter((value) => typeof value === "number" && value).map(Math.abs).sort((a, b) => a - b);
  const decimals = Math.min(20, Math.max(0, 3 - Math.floor(Math.log10(sizes[sizes.length >> 1] ?? 1))));
  return (value) => (typeof value === "number" ? value.toLocaleString("en", { minimumFractionDigits: decimals, maximumFractionDigits: decimals }) : given(value));
}

// Layout

export const heading = (title, lead, ...actions) => h("header.heading",
  h("div", h("h1", { tabindex: -1 }, title), lead && h("p.lead", lead)), h("div.actions", actions));

/** Each list takes one place in it, so that what follows keeps its focus as the list grows. */
export const card = (title, lead, ...content) => h("section.card",
  title && h("header", h("h2", title), lead && h("p.quiet", lead)), content.map((each) => (Array.isArray(each) ? h("div.stack", each) : each)));

export const button = (text, onclick, kind = "", more = {}) => h("button.button", { type: "button", class: kind, onclick, ...more }, text);
export const link = (text, screen, kind = "") => h("a.button", { href: `#${screen}`, class: kind }, text, kind && icon("next"));
export const badge = (text, kind = "") => h("span.badge", { class: kind }, text);

export const empty = (picture, title, text, ...actions) => h("section.card.empty",
  h("span.emblem", icon(picture)), h("h2", title), h("p.quiet", text), h("div.actions", actions));

/** `kind` is info, warning, error or good. */
export const note = (kind, ...content) => h("div.note", { class: kind, role: kind === "error" ? "alert" : null },
  icon({ info: "info", good: "tick" }[kind] ?? "warning"), h("div", content));

export const trouble = (place) => state.trouble[place] && note("error", state.trouble[place]);

export const choice = (name, pairs, value, onpick, more = {}) => h("select",
  { "aria-label": name, value: String(value ?? ""), onchange: (event) => onpick(event.target.value), ...more },
  pairs.map(([key, text]) => h("option", { value: String(key) }, text)));

export const segments = (name, pairs, value, onpick) => h("div.segments", { role: "group", "aria-label": name },
  pairs.map(([key, text]) => h("button", { type: "button", "aria-pressed": key === value, onclick: () => onpick(key) }, text)));

export const tick = (text, checked, onpick) => h("label.tick",
  h("input", { type: "checkbox", checked, onchange: (event) => onpick(event.target.checked) }), text);

const entries = new Map(); // by place, what was typed but not yet taken, and any error
let lastEntry = Promise.resolve();

/** It resolves once all that was typed has been read, to whether all of it could be. */
export const entered = () => lastEntry.then(() => !document.querySelector(".entry [aria-invalid=true]"));

/** A box for a value of a model's `column`. The server reads it as the training file's cells were. */
export function entry(name, model, column, value, put, more = {}) {
  const place = JSON.stringify([model, name]);
  if (entries.get(place)?.over !== value) entries.delete(place); // it has been set another way
  const { text, error } = entries.get(place) ?? {};
  const read = async (typed) => {
    try {
      put((await ask("value", { model, column, text: typed })).value);
      entries.delete(place);
    } catch (mistake) {
      entries.set(place, { text: typed, over: value, error: mistake.message });
    }
    redraw();
  };
  const onchange = ({ target }) => {
    const typed = target.value;
    entries.set(place, { text: typed, over: value });
    redraw();
    lastEntry = lastEntry.then(() => read(typed));
  };
  const shown = typeof value === "number" ? String(Number(value.toPrecision(10))) : given(value);
  return h("div.entry", h("input", { "aria-label": name, value: text ?? shown, "aria-invalid": Boolean(error), autocomplete: "off", onchange, ...more }),
    error && h("p.help", { role: "alert" }, error));
}

export const targetChoice = (summary) => summary?.targets && choice("Target",
  resultsOf(summary).map(({ target }) => [target, target]), ofTarget(summary).target, (target) => set(state.draft, { target }));

/** A column is set to the right if all its text is numbers. `classes` has one for each row or column. */
export function table(name, header, rows, { rowClasses = [], columnClasses = [] } = {}) {
  const isNumber = (cell) => cell == null || (!cell.isNode && /^([<>−+-]?[\d.,]+(e[+-]?\d+)?%?|[–-]|)$/.test(cell));
  const kinds = header.map((_, at) => `${rows.every((row) => isNumber(row[at])) ? "number" : ""} ${columnClasses[at] ?? ""}`.trim());
  return h("div.scroll", { tabindex: 0, role: "region", "aria-label": name }, h("table",
    h("thead", h("tr", header.map((text, at) => h("th", { scope: "col", class: kinds[at] }, text)))),
    h("tbody", rows.map((row, line) => h("tr", { class: rowClasses[line] }, row.map((cell, at) => h("td", { class: kinds[at] }, cell)))))));
}

export const records = (name, lines, header = Object.keys(lines[0] ?? {})) => table(name, header.map(sentence), lines.map((line) => header.map((key) => given(line[key]))));

export const pager = (size, { start, rows, more }, onmove) => (start > 0 || more) && h("div.pager",
  h("span.quiet", `Rows ${(start + 1).toLocaleString("en")} to ${(start + rows.length).toLocaleString("en")}`),
  button("Previous", () => onmove(start - size), "small", { disabled: !start }),
  button("Next", () => onmove(start + size), "small", { disabled: !more }));

export const fold = (title, ...content) => h("details.fold", h("summary", title), h("div.stack", content));

let copied = "";

export function command(line) {
  const copy = async () => { await navigator.clipboard.writeText(line); copied = line; redraw(); };
  return h("div.command", h("code", line), button(copied === line ? "Copied" : "Copy", copy, "small"));
}

export const repeat = (job) => isDone(job) && job.line && fold("Repeat this by command", command(job.line));

// Jobs

export const bar = (name, fraction) => h("div.progress",
  { role: "progressbar", "aria-label": name, "aria-valuenow": fraction == null ? null : Math.round(100 * fraction), class: fraction == null && "endless" },
  h("i", { style: { width: `${100 * (fraction ?? 0.3)}%` } }));

export const waiting = (doing) => h("div.busy", h("strong", { role: "status" }, `${doing}…`), bar(doing, null));

/** How a job stands, unless it is done. `word` turns an error's remedies into controls. */
export function standing(job, doing, word = (text) => text) {
  if (!job || isDone(job)) return null;
  if (job.status === "failed") return note("error", job.error.split("\n").map((line) => h("p", word(line))),
    job.id == null && button("Try again", () => start(job.order), "text")); // the server never took it
  if (job.status === "cancelled") return note("info", "Cancelled. Nothing was changed. ", button("Start again", () => start(job.order), "text"));
  const seconds = job.began ? Math.max(0, Math.round(Date.now() / 1000 - job.began)) : 0;
  const detail = job.status === "waiting" && state.jobs.some((each) => each?.status === "running") ? "Waiting for earlier work" : `${seconds} s`;
  return h("div.busy",
    h("div.spread", h("span", h("strong", { role: "status" }, `${doing}…`), h("span.quiet", ` ${detail}`)),
      button("Cancel", () => cancel(job), "small", { disabled: job.status === "starting" })),
    // A fit is many searches, each with a count of its own, so only a file's progress is a share.
    bar(doing, ["Predicting", "Checking"].includes(job.stage) ? job.fraction : null),
    seconds > SLOW_SECONDS && h("p.quiet", "You can use the other screens meanwhile. The first run on a computer takes longer."));
}

export const notices = (job, word = (text) => text) => job?.notices?.length > 0 && note("info", job.notices.map((text) => h("p", word(text))));

export const saved = (text, name, kind = "") => h("a.button", { href: fileLink(name), download: name, class: kind }, icon("down"), text);

/** A button that has a command write a file, unless it has already, and downloads it. */
export function download(text, order, kind = "") {
  const job = jobOf(order);
  const get = async () => {
    if (isActive(job)) return;
    const made = await finished(isDone(job) ? job : await start(order));
    const [name] = Object.values(made.outputs ?? {});
    if (isDone(made)) Object.assign(document.createElement("a"), { href: fileLink(name), download: name }).click();
  };
  return h("span.download",
    button([isActive(job) ? h("i.spinner") : icon("down"), text], get, kind, { "aria-busy": isActive(job) }),
    job?.id != null && isActive(job) && button("Cancel", () => cancel(job), "text"),
    job?.status === "failed" && note("error", job.error));
}

// Files

const sending = {}; // by place, the share that is sent

function bring(place, file, onfile) {
  return file && attempt(place, async () => {
    const progress = (share) => { sending[place] = share; redraw(); };
    progress(0);
    onfile(await upload(file, progress).finally(() => delete sending[place]));
  });
}

const fileInput = (place, onfile) => h("input.unseen", {
  type: "file", id: place,
  onchange: ({ target }) => { bring(place, target.files[0], onfile); target.value = ""; },
});

export const fileButton = (place, text, onfile) => h("span.download",
  h("label.button", fileInput(place, onfile), place in sending ? h("i.spinner") : icon("up"), text), trouble(place));

export function dropZone(place, title, text, onfile) {
  const hover = (isOver) => (event) => { event.preventDefault(); event.currentTarget.classList.toggle("over", isOver); };
  const ondrop = (event) => { hover(false)(event); bring(place, event.dataTransfer.files[0], onfile); };
  return h("div.stack",
    h("label.drop", { ondragover: hover(true), ondragleave: hover(false), ondrop },
      fileInput(place, onfile), h("span.emblem", icon("up")), h("strong", title), h("span.quiet", text),
      place in sending ? bar("Bringing the file in", sending[place]) : h("span.button.primary", "Choose a file")),
    trouble(place));
}
