// Bring a file, see how it was read, and mend that.

import { h } from "../dom.js";
import { form, withCount } from "../form.js";
import { badge, button, card, choice, counted, dropZone, fileButton, fold, given, heading, icon, link, notices, standing, table } from "../parts.js";
import { isActive, isModel, set, state } from "../store.js";
import { READING, inspection, open, optionsOf, reading, tables } from "../work.js";

export const MAX_COLUMNS = 300; // listed on a screen, since more would slow every redraw
const TYPES = { "as-number": "Number", "as-date": "Date", "as-text": "Text" };
const STEPS = [
  ["table", "Bring it as it is", "Titles, totals, units and decimal commas are sorted out for you, and you see every guess."],
  ["curve", "See what drives it", "Move any value and watch the prediction follow, or ask for the best settings."],
  ["target", "Know why, every time", "Each prediction comes with its range, and with the real cases that it rests on."],
];

const lastRead = {};

export function data() {
  if (!tables().length) return welcome();
  const [job, [name, ...more]] = [inspection(), tables()];
  // The last reading stays while the next is made, so that the control in use stays too.
  const found = isActive(job) ? lastRead[name] : (lastRead[name] = job.result);
  const { fields, word } = readingForm(name, job);
  const size = found && [counted(found.rows, "row"), counted(found.columns.length, "column"), found.sheet && `sheet “${found.sheet}”`,
    more.length && `and ${counted(more.length, "more file")}`];
  return [
    heading(name, size && size.filter(Boolean).join(" · "), fileButton("table", "Open another file", open), found && link("Choose what to predict", "setup", "primary")),
    standing(job, "Reading the file", word),
    card("How it was read", null,
      notices({ notices: found?.notes.map((text) => text.replace(`${name}: `, "")) }, word),
      job.status !== "failed" && found?.notes.length === 0 && h("p.quiet", "It is a plain table, so nothing had to be guessed or left out."),
      fields),
    found && card("Columns", "If a type is wrong, change it here.", columns(found), beyondLimit(found.columns)),
    found && card("First rows", "As the model will see them.", preview(found)),
    found && card("More rows in other files", "Files with the same columns are fitted as one table.", h("div.actions",
      more.map((other) => button([other, icon("cross")], () => set(state.draft, { tables: tables().filter((each) => each !== other) }), "", { "aria-label": `Remove ${other}` })),
      fileButton("more", "Add a file", (other) => (isModel(other) ? open(other) : set(state.draft, { tables: [...new Set([...tables(), other])] }))))),
  ];
}

const welcome = () => h("div.welcome",
  h("h1", { tabindex: -1 }, "Predict from the cases you already have"),
  h("p.lead", "nearwise finds the past cases most like a new one, and shows you which they were and how far to trust them."),
  dropZone("table", "Drop a table here", `Excel, CSV, Parquet and more, up to ${(state.max_upload ?? 2e9) / 1e9} GB. Or a saved .nearwise model.`, open),
  h("div.thirds", STEPS.map(([picture, title, text]) => h("div", icon(picture), h("h2", title), h("p.quiet", text)))));

/** The fold of a file's reading options, and how to word a remedy that names one. */
export function readingForm(name, job, columns = job?.result?.columns?.map((column) => column.name)) {
  const options = optionsOf("inspect", READING);
  const own = form("reading", options, reading(name), { columns, error: job?.error });
  return { word: own.word, fields: fold(withCount("Change how the file is read", options, reading(name)), own.fields(), own.columns) };
}

export const beyondLimit = (all) => all.length > MAX_COLUMNS
  && h("p.quiet", `These are the first ${MAX_COLUMNS} of ${counted(all.length, "column")}. Name any other in the settings.`);

/** Put a column in the list of one of these options, or of none, and take it out of the others. */
export function assign(values, options, chosen, column) {
  for (const { name, many } of options) {
    const others = [values[name] ?? []].flat().filter((each) => each !== column);
    set(values, { [name]: many ? [...others, ...(name === chosen ? [column] : [])] : name === chosen ? column : others[0] });
  }
}

export const assigned = (values, options, column) => options.find(({ name }) => [values[name]].flat().includes(column))?.name;

function columns(found) {
  const options = Object.keys(TYPES).map((name) => state.commands.inspect.options[name]);
  return table("Columns", ["Column", "Read as", "Values", "Missing", "Different"], found.columns.slice(0, MAX_COLUMNS).map((column) => [
    [h("strong", column.name), column.role === "unreadable" && badge("Unreadable", "error")],
    choice(`Type of ${column.name}`, [["", column.type[0].toUpperCase() + column.type.slice(1)], ...Object.entries(TYPES).map(([key, text]) => [key, `Always ${text.toLowerCase()}`])],
      assigned(reading(), options, column.name), (type) => assign(reading(), options, type, column.name)),
    h("span.quiet", column.values), column.missing ? column.missing.toLocaleString("en") : "–", column.distinct?.toLocaleString("en"),
  ]), { columnClasses: [, , "wraps"] });
}

function preview(found) {
  const names = found.columns.slice(0, MAX_COLUMNS).map((column) => column.name);
  return table("First rows", names, found.first_rows.map((row) => names.map((name) => given(row[name]))));
}
