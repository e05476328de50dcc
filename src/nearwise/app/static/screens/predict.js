// Score new rows, see why each got its prediction, and take the predictions away.

import { h } from "../dom.js";
import { both, form } from "../form.js";
import { aligned, badge, card, download, dropZone, fileButton, fold, given, heading, note, notices, pager, percent, repeat, sentence, standing, table, waiting } from "../parts.js";
import { isDone, need, part, rowsOf, set, state, stem } from "../store.js";
import { label, ofTarget, optionsOf, reading, sharedWith, summaryOf } from "../work.js";
import { readingForm } from "./data.js";
import { whyButton } from "./why.js";

const PAGE = 15;
const FLAGS = { suspect_outcome: "Doubtful neighbours", far_from_data: "Far from the data", dominated: "Rests on one row", widened: "Limits widened" };

/** The order that writes the new rows' predictions as csv, xlsx or parquet, once there are rows. */
export function predictOrder(chosen, format) {
  const [file, summary] = [state.draft.newRows, summaryOf(chosen).result];
  if (!file || !summary) return null;
  const wanted = part("predict", chosen.name);
  if (!part("predict")[chosen.name]) {
    part("predict")[chosen.name] = true;
    Object.assign(wanted, { interval: "0.9", checks: true }, ofTarget(summary).classes && { probabilities: true });
  }
  return { command: "predict", files: [chosen.name, file], options: { ...reading(file), ...wanted, output: `${stem(file)}-predictions.${format}` } };
}

export const predictionFiles = (chosen) => [download("Parquet", predictOrder(chosen, "parquet")), download("CSV", predictOrder(chosen, "csv")), download("Excel", predictOrder(chosen, "xlsx"), "primary")];

export function predict(chosen) {
  const [file, about] = [state.draft.newRows, summaryOf(chosen)];
  const bring = (newRows) => set(state.draft, { newRows });
  if (!file || !isDone(about)) {
    return [heading("Predict new rows", ["To try one case by hand, use the ", h("a", { href: "#profiler" }, "profiler"), "."]),
      standing(about, "Opening the model") ?? dropZone("rows", "Drop the rows to predict here", "They need the model's columns, in any order, but no outcome.", bring)];
  }
  const job = need(predictOrder(chosen, "csv"));
  const unsuited = ofTarget(about.result).classes ? ["lower", "upper"] : ["probabilities"];
  const options = optionsOf("predict", "More results", "Parameters").filter((option) => !unsuited.includes(option.name));
  const own = form("predict", options, part("predict", chosen.name), { error: job.error });
  const read = readingForm(file, job, Object.keys(about.result.columns));
  const word = (text) => text.split("fit --predictions")
    .flatMap((piece, at) => [at > 0 && h("a", { href: "#downloads" }, "Take away"), both(own.word, read.word)(piece)]);
  return [
    heading("Predictions", `${file}, by ${label(chosen.name)}`, fileButton("rows", "Other rows", bring), isDone(job) && predictionFiles(chosen)),
    h("div.stack", standing(job, "Predicting", word), notices(job, word)),
    isDone(job) && lines(job, about.result),
    card(null, null, h("div", fold("What to add beside each prediction", own.fields()), read.fields, repeat(job))),
  ];
}

/** The model's columns come first here, though they come last in the file. */
function lines(job, summary) {
  const view = part("rows", job.outputs.output);
  const page = rowsOf(job.outputs.output, view.start ?? 0, PAGE);
  if (!page || page.error) return page ? note("error", page.error) : waiting("Opening the predictions");
  const suffix = summary.targets ? `_${summary.targets[0].target}` : "";
  const own = page.columns.findLastIndex((name) => name.replace(/_\d+$/, "") === `prediction${suffix}` || name === `prediction${suffix}`);
  const places = [...page.columns.keys()];
  const flagAt = (at) => Object.keys(FLAGS).find((flag) => at >= own && page.columns[at].startsWith(flag));
  const [flags, added] = [places.filter(flagAt), places.slice(own).filter((at) => !flagAt(at))];
  const shown = [...added, ...(flags.length ? [null] : []), ...places.slice(0, own)];
  const checks = (row) => {
    const raised = new Set(flags.filter((at) => String(row[at]).toLowerCase() === "true").map(flagAt));
    return raised.size ? h("div.badges", [...raised].map((flag) => badge(FLAGS[flag], "warning"))) : badge("Passed", "good");
  };
  const title = (at) => (at < own ? page.columns[at] : page.columns[at].startsWith("probability_") ? `Chance ${page.columns[at].slice(12).replace("out_of_spec", "past a limit")}` : sentence(page.columns[at]));
  const wordings = places.map((at) => {
    if (page.columns[at].startsWith("probability_")) return (value) => (typeof value === "number" ? percent(value) : given(value));
    return aligned(page.rows.map((row) => row[at]));
  });
  // The user's own cells and the names of classes appear as they were written.
  const isClass = Boolean(ofTarget(summary).classes);
  const cell = (line, at) => (at < own || (isClass && page.columns[at].startsWith("prediction")) ? given(page.written[line][at]) : wordings[at](page.rows[line][at]));
  const { output, ...options } = sharedWith("explain", job.order.options);
  const number = (row) => h("span.row", row, whyButton(`Explain row ${row}`, job.order.files, { ...options, row: [String(row)] }));
  return h("section.card.flush",
    table("Predictions", ["Row", ...shown.map((at) => (at === null ? "Checks" : title(at)))],
      page.rows.map((row, line) => [number(page.start + line + 1),
        ...shown.map((at) => (at === null ? checks(row) : cell(line, at)))]),
      { columnClasses: [, ...shown.map((at) => (at === own ? "added main" : at === null || at > own ? "added" : ""))] }),
    pager(PAGE, page, (start) => set(view, { start })));
}
