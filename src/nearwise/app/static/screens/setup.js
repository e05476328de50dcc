// Choose the target, the columns' roles and any setting, and fit.

import { h } from "../dom.js";
import { both, form, withCount } from "../form.js";
import { badge, button, card, choice, counted, empty, fold, heading, link, note, sentence, standing, table } from "../parts.js";
import { isActive, jobOf, set, state } from "../store.js";
import { READING, columnNames, fit, go, inspection, optionsOf, reading, settings, tables } from "../work.js";
import { MAX_COLUMNS, assign, assigned, beyondLimit } from "./data.js";

const ROLES = {
  exclude: "Leave out", categorical: "Category", "free-text": "Free text", id: "ID: names the rows",
  increasing: "Only raises the prediction", decreasing: "Only lowers the prediction",
  exposure: "Exposure: time at risk", weight: "Case weight", group: "Group: tested together",
  time: "Time: tested on later rows", by: "A model for each value", offset: "Offset: a prediction to adjust",
  target: "Predict this too",
};
const FOLDS = { Model: "How it learns", Distance: "What makes rows similar", "Pricing tables": "Compare with your current model", Machine: "This computer" };

const groups = () => [...new Set(Object.values(state.commands.fit.options).map((option) => option.group))]
  .filter((group) => ![READING, "Parameters"].includes(group));

const roleOptions = () => Object.keys(ROLES).map((name) => state.commands.fit.options[name]);

const showOn = (screen) => (show) => { addEventListener("hashchange", show, { once: true }); go(screen); };

/** Word the remedies that are about reading the table. They lead to the Data screen. */
export const readingRemedies = () => form("reading", optionsOf("fit", READING), reading(), { columns: columnNames(), after: showOn("data") }).word;

/** The fit's settings. Its remedies may be about reading too. From `elsewhere`, they lead here. */
export function settingsForm({ error, elsewhere }) {
  const columns = columnNames();
  const own = form("fit", optionsOf("fit", ...groups()), settings(), { columns, error, ...(elsewhere && { after: showOn("setup") }) });
  return { ...own, word: both(own.word, readingRemedies()) };
}

export function setup() {
  const [read, values] = [inspection(), settings()];
  const title = heading("Set up a model", "Choose the column to predict. Everything else has a sound default.");
  if (!read.result) {
    return [title, isActive(read) ? standing(read, "Reading the file")
      : empty("table", "The file has not been read", "The Data screen says why, and how to mend it.", link("Go to the data", "data", "primary"))];
  }
  const job = state.draft.fitting && state.draft.fitting.files[0] === tables()[0] && jobOf(state.draft.fitting);
  const own = settingsForm({ error: job?.error });
  const [target, ...others] = values.target ?? [];
  const names = columnNames().map((name) => [name, name]);
  const pick = (name) => {
    assign(values, roleOptions(), null, name); // any earlier role would stay unseen
    set(values, { target: [name, ...others.filter((each) => each !== name)].filter(Boolean) });
  };
  return [title, h("div.with-aside",
    h("div.stack",
      card("What do you want to predict?", null, h("div.fields.two",
        h("div.field", h("label", { for: "target" }, "Target"), choice(null, [["", "Choose a column…"], ...names], target, pick, { id: "target" }),
          h("p.help", "For a rate, choose the count or the total, and give the time at risk the role Exposure.")),
        own.field("task"))),
      card("What part does each column play?", "Leave out anything that would not be known when you predict.", roles(read.result, values), beyondLimit(read.result.columns)),
      card("More settings", null, h("div",
        groups().map((group) => {
          const options = optionsOf("fit", group).filter((option) => option.name !== "task");
          return fold(withCount(FOLDS[group] ?? group, options.filter((option) => option.name !== "target"), values), own.fields((option) => options.includes(option)));
        }),
        own.columns))),
    h("aside.card.launch",
      h("h2", target ? `Predict ${values.target.join(", ")}` : "Nothing to predict yet"),
      h("p.quiet", target ? `From ${tables().length > 1 ? counted(tables().length, "file") : counted(read.result.rows, "row")}. It is scored on rows that it has not seen.` : "Choose a target to begin."),
      values.corrections && note("info", "Your review decisions apply. ", button("Leave them out", () => set(values, { corrections: null }), "text")),
      button("Fit the model", () => isActive(job) || fit(tables(), { ...reading(), ...values }), "primary wide", { disabled: !target, "aria-busy": isActive(job) }),
      standing(job, "Fitting", own.word)))];
}

function roles(found, values) {
  const options = roleOptions();
  const isTarget = (column) => values.target?.[0] === column.name;
  const shown = found.columns.slice(0, MAX_COLUMNS);
  const role = (column) => choice(`Role of ${column.name}`, [["", `Automatic: ${column.role.replace(/, or --.*/, "")}`], ...Object.entries(ROLES)],
    assigned(values, options, column.name), (name) => assign(values, options, name, column.name), { class: assigned(values, options, column.name) && "set" });
  return table("Roles", ["Column", "Values", "Role"],
    shown.map((column) => [h("strong", column.name), h("span.quiet", column.values || sentence(column.type)), isTarget(column) ? badge("Target", "accent") : role(column)]),
    { rowClasses: shown.map((column) => isTarget(column) && "marked"), columnClasses: [, "wraps"] });
}
