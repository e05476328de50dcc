// Score new rows, see why each got its prediction, and take the predictions away.

import { h } from "../dom.js";
import { form } from "../form.js";
import { badge, button, card, download, dropZone, fileButton, fold, heading, icon, note, notices, pager, predicted, repeat, sentence, standing, table, waiting } from "../parts.js";
import { isDone, need, part, redraw, rowsOf, set, state, stem } from "../store.js";
import { label, ofTarget, optionsOf, reading, resultsOf, summaryOf } from "../work.js";
import { readingForm } from "./data.js";

const PAGE = 15;
const FLAGS = { suspect_outcome: "Doubtful neighbours", far_from_data: "Far from the data", dominated: "Rests on one row", widened: "Limits widened" };
let explained = null; // the row whose dialog is open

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
  const word = (text) => own.word(text).flat().map((piece) => (typeof piece === "string" ? read.word(piece) : piece));
  return [
    heading("Predictions", `${file}, by ${label(chosen.name)}`, fileButton("rows", "Other rows", bring), isDone(job) && predictionFiles(chosen)),
    h("div.stack", standing(job, "Predicting", word), notices(job, word)),
    isDone(job) && lines(job, about.result),
    card(null, null, h("div", fold("What to add beside each prediction", own.fields()), read.fields, repeat(job))),
    explained && why(chosen, file, explained),
  ];
}

/** The model's columns come first here, though they come last in the file. */
function lines(job, summary) {
  const view = part("rows", job.outputs.output);
  const first = view.start ?? 0;
  const page = rowsOf(job.outputs.output, first, PAGE);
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
  const open = (row) => () => { explained = { row }; redraw(); };
  return h("section.card.flush",
    table("Predictions", ["Row", ...shown.map((at) => (at === null ? "Checks" : title(at)))],
      page.rows.map((row, line) => [h("span.row", first + line + 1, button("Why?", open(first + line + 1), "small", { "aria-label": `Explain row ${first + line + 1}` })),
        ...shown.map((at) => (at === null ? checks(row) : predicted(page.columns[at], row[at])))]),
      { columnClasses: [, ...shown.map((at) => (at === own ? "added main" : at === null || at > own ? "added" : ""))] }),
    pager(first, PAGE, page, (start) => set(view, { start })));
}

function why(chosen, file, { row, without }) {
  const typed = part("predict", chosen.name).set;
  const options = { ...reading(file), row: [String(row)], ...(typed && { set: typed }), ...(without && { without }) };
  const order = { command: "explain", files: [chosen.name, file], options };
  const job = need({ ...order, options: { ...options, json: true } });
  const strike = (names) => () => { explained.without = names; redraw(); document.querySelector("dialog button").focus(); };
  queueMicrotask(() => document.querySelector("dialog:not([open])")?.showModal());
  const account = ({ sentences: [[headline, ...rest]], grids: [{ header, lines: grid }], neighbors }) => {
    const strikeOut = (line) => {
      const near = neighbors.find((each) => String(each.row) === line[0].replaceAll(",", ""));
      return near && button("Strike out", strike([...without ?? [], String(near.id ?? near.row)]), "text", { "aria-label": `Strike out row ${near.row}` });
    };
    return [h("p.answer", headline), table("The most similar past rows", ["", ...header], grid.map((line) => [strikeOut(line), ...line]), { rowClasses: ["marked"] }),
      h("ul", rest.map((text) => h("li", text)))];
  };
  return h("dialog", { "aria-label": `Why row ${row} gets its prediction`, onclose: () => { explained = null; redraw(); } }, h("div.stack",
    h("div.spread", h("h2", "The cases behind this prediction"), button([icon("cross"), "Close"], (event) => event.target.closest("dialog").close(), "small")),
    without && note("info", `Struck out: ${without.join(", ")}. `, button("Bring them back", strike(undefined), "text")),
    standing(job, "Finding the most similar rows") ?? resultsOf(job.result).map(account),
    repeat(job)));
}
