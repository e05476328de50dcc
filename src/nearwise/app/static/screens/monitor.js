// Keep a model current: has the data drifted, do the predictions hold, and add the new rows.

import { h } from "../dom.js";
import { form } from "../form.js";
import { amount, button, card, counted, download, dropZone, fileButton, fold, heading, note, notices, percent, records, repeat, standing, table, targetChoice } from "../parts.js";
import { isActive, isDone, jobOf, need, part, set, start, state, stem } from "../store.js";
import { label, ofTarget, optionsOf, reading, resultsOf, summaryOf } from "../work.js";
import { readingForm } from "./data.js";

export function monitor(chosen) {
  const file = state.draft.recent;
  const bring = (recent) => set(state.draft, { recent });
  if (!file) {
    return [heading("Monitor the model", "See whether recent rows are still like those that it learned from, and whether it still predicts them well."),
      dropZone("recent", "Drop recent rows here", "With their outcomes, if you have them.", bring)];
  }
  const summary = summaryOf(chosen).result;
  const columns = Object.keys(summary?.columns ?? {});
  const step = (command, fixed = {}) => {
    const values = part(command, chosen.name);
    const order = { command, files: [chosen.name, file], options: { ...reading(file), ...values, ...fixed, json: true } };
    const job = command === "drift" ? need(order) : jobOf(order);
    const own = form(command, optionsOf(command, "Parameters", "Pricing tables").filter(({ name }) => name !== "target"), values, { columns, error: job?.error });
    return { order, job, word: own.word, more: h("div", fold("Settings", own.fields(), own.columns), repeat(job)) };
  };
  const watch = step("drift", summary?.targets && { target: ofTarget(summary).target });
  const read = readingForm(file, watch.job, columns);
  return [
    heading("Monitor the model", `${file}, against ${label(chosen.name)}`, targetChoice(summary), fileButton("recent", "Other rows", bring)),
    card("Has the data changed?", null, standing(watch.job, "Comparing the rows", read.word) ?? drift(watch), notices(watch.job, read.word), read.fields, watch.more),
    scores(step("evaluate")),
    update(step("update", { output: `${stem(chosen.name)}-updated.nearwise` }), chosen),
  ];
}

function drift({ job: { result }, order }) {
  const shifted = result.columns.filter((column) => column.shifted);
  const effect = result.task === "regression" ? amount : percent;
  const { json, ...options } = order.options;
  return [
    note(result.drifted ? "warning" : "good", h("strong", result.headline), result.outcomes?.sentences.map((text) => h("p", text))),
    shifted.length > 0 && table("Changed columns", ["Column", "What changed", "Moves predictions by"],
      shifted.map((column) => [h("strong", column.column), column.finding, effect(column.effect)]), { columnClasses: [, "wraps"] }),
    h("div.actions", download("Chart", { ...order, options: { ...options, chart: "drift.png" } })),
  ];
}

const offer = (text, { order, job }) => !isDone(job) && !isActive(job) && h("div.actions", button(text, () => start(order)));

function scores(step) {
  const { job, word } = step;
  const rows = (name, columns) => fold(name, records(name, Object.values(columns)[0].map((_, at) => Object.fromEntries(Object.entries(columns).map(([key, cells]) => [key, cells[at]])))));
  const scored = (result) => [
    h("p.answer", result.answer), result.remarks.map((remark) => note(remark.serious ? "warning" : "info", remark.message)),
    table("Scores", result.page.scores.header, result.page.scores.rows),
    result.lift && rows("Actual over expected, by decile", result.lift),
    Object.entries(result.segments ?? {}).map(([name, columns]) => rows(`Actual over expected, by ${name}`, columns)),
    result.comparable && rows("Double lift", result.double_lift),
  ];
  return card("How well does it predict them?", "This needs the rows' true outcomes.",
    standing(job, "Scoring", word), isDone(job) && resultsOf(job.result).map(scored), offer("Score these rows", step), step.more);
}

function update(step, chosen) {
  const { job, word } = step;
  const added = ({ result, outputs }) => [
    note(result.refit.length ? "warning" : "good", h("strong", `Added ${counted(result.added, "row")}. The new model has ${result.rows.toLocaleString("en")}. `),
      result.refit.length ? ["A refit is due.", result.refit.map((reason) => h("p", reason))] : "No refit is due."),
    h("div.actions", button(`Use ${label(outputs.output)}`, () => set(state.draft, { model: outputs.output, recent: null }), "primary")),
  ];
  // The newest model is the one in use by default, and this one is to be chosen, not slipped in.
  const action = !isDone(job) && !isActive(job) && h("div.actions", button("Add these rows", () => { set(state.draft, { model: chosen.name }); start(step.order); }));
  return card("Add them to the model", "They become neighbours at once, without learning again. The present model is kept.",
    standing(job, "Adding the rows", word), isDone(job) && added(job), notices(job, word), action, step.more);
}
