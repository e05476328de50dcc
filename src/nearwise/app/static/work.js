// What the screens share: the table, the settings, the models, and the orders that they amount to.

import { isDone, isModel, need, part, set, start, state, stem } from "./store.js";

export const READING = "Reading the file";

export const optionsOf = (command, ...groups) => Object.values(state.commands[command].options)
  .filter((option) => groups.includes(option.group) && !["input", "output"].includes(option.kind) && option.name !== "json");

/** Those of `options` that a command has too. */
export const sharedWith = (command, options) => Object.fromEntries(
  Object.entries(options).filter(([name]) => name in state.commands[command].options));

export const go = (screen) => { location.hash = screen; };

// The table

export const tables = () => state.draft.tables ?? [];
export const reading = (table = tables()[0]) => part("reading", table);
export const settings = () => part("settings", tables()[0]);
export const inspection = (table = tables()[0]) => need({ command: "inspect", files: [table], options: { ...reading(table), json: true } });
export const columnNames = () => (tables().length && inspection().result?.columns.map((column) => column.name)) || [];

export function open(name) {
  if (isModel(name)) {
    set(state.draft, { model: name });
    return go("results");
  }
  // A file that was mended and brought again keeps its settings, but not decisions on its old rows.
  if (tables().length && name !== tables()[0] && state.originals[name] === state.originals[tables()[0]]) {
    set(reading(name), structuredClone(reading()));
    set(part("settings", name), { ...structuredClone(settings()), corrections: null });
  }
  set(state.draft, { tables: [name] });
}

// Models

/** Every model, oldest first: its file's name, and the job that made it, if any did. */
export function models() {
  const makers = state.jobs.filter((job) => isDone(job) && ["fit", "update"].includes(job.order.command));
  const brought = Object.keys(state.files).filter((name) => state.files[name] === "brought" && isModel(name));
  const made = makers.map((job) => ({ name: job.outputs.model ?? job.outputs.output, job }));
  return [...brought.map((name) => ({ name })), ...made.filter((each) => each.name)];
}

export const model = () => models().find((each) => each.name === state.draft.model) ?? models().at(-1);
export const label = (name) => name.replace(/\.nearwise$/, "");
export const fitOf = (chosen) => (chosen.job?.order.command === "fit" ? chosen.job : null);

/** The job whose result describes a model. */
export const summaryOf = (chosen) => fitOf(chosen) ?? need({ command: "describe", files: [chosen.name] });
export const resultsOf = (summary) => summary.targets ?? [summary];

/** Of a result with several targets, the part that is about the chosen one. */
export const ofTarget = (summary) => resultsOf(summary).find((each) => each.target === state.draft.target) ?? resultsOf(summary)[0];

/** A fit's options, less those that name its outputs. */
export function choicesOf(job) {
  const { options } = state.commands.fit;
  return Object.fromEntries(Object.entries(job.order.options).filter(([name]) => options[name].kind !== "output" && name !== "json"));
}

/** The order that fits a model again, for these files that only `fit` writes. */
export const refitFor = (job, outputs) => ({ command: "fit", files: job.order.files, options: { ...choicesOf(job), ...outputs } });

export async function fit(files, choices) {
  const options = { ...choices, model: `${stem(choices.target[0]).replace(/[/\\]/g, "-")}-model.nearwise`, json: true };
  const job = await start({ command: "fit", files, options });
  set(state.draft, { fitting: job.order });
}

/** A fit's report may set it beside columns of its table, which the model's file lacks. */
export function reportOrder(chosen, rows = true) {
  const [made, output] = [fitOf(chosen), `${stem(chosen.name)}-report.html`];
  const choices = made ? choicesOf(made) : {};
  if (choices.compare || choices.segment) return refitFor(made, { rows, report: output });
  return { command: "report", files: [chosen.name], options: { rows, output } };
}
