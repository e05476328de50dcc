// Everything that can be taken away, and the commands that made it.

import { h } from "../dom.js";
import { card, command, download, heading, icon, link, note, saved } from "../parts.js";
import { isDone, state, stem } from "../store.js";
import { fitOf, label, refitFor, reportOrder, sharedWith } from "../work.js";
import { lastSearch, settingsFiles } from "./finder.js";
import { predictOrder, predictionFiles } from "./predict.js";
import { sheetLabels } from "./why.js";

const item = (picture, title, text, ...actions) => h("article.item",
  h("span.emblem", icon(picture)), h("div", h("h2", title), h("p.quiet", text)), h("div.actions", actions));

export function downloads(chosen) {
  const made = fitOf(chosen);
  const ownRows = (format) => refitFor(made, { predictions: `${stem(made.order.files[0])}-fitted.${format}` });
  const effects = (format) => refitFor(made, { relativities: `${stem(chosen.name)}-effects.${format}` });
  const rows = predictOrder(chosen, "csv");
  const sheets = (format) => ({ command: "explain", files: rows.files, options: { ...sharedWith("explain", rows.options), ...sheetLabels(chosen.name), output: `comparables.${format}` } });
  const decisions = made?.order.options.corrections;
  const search = lastSearch(chosen);
  const uses = (job) => job === chosen.job || job === search || (job.order.files[0] === chosen.name && job.line && !["explain", "optimize"].includes(job.order.command));
  const jobs = state.jobs.filter((job) => isDone(job) && uses(job));
  const renamed = [...new Set(jobs.flatMap((job) => job.order.files))].filter((name) => (state.originals[name] ?? name) !== name);
  return [
    heading("Take it away", label(chosen.name)),
    note("info", "Nothing is kept once nearwise is closed, so download what you need."),
    h("section.card.flush",
      item("sliders", "The model", "Open it here again, or use it from Python, the command line or another program. It holds the training rows.", saved("Model", chosen.name, "primary")),
      item("bars", "The report", "One page that opens anywhere, for those who must trust the model.",
        download("Without individual rows", reportOrder(chosen, false)), download("Report", reportOrder(chosen), "primary")),
      item("tick", "The best settings", "Those that you found last, with what they gain and the real cases nearest to them.",
        search ? settingsFiles(search) : link("Find them", "profiler")),
      item("target", "Predictions of new rows", "Your rows with the predictions beside them. The workbook also lists each row's neighbours.",
        rows ? predictionFiles(chosen) : link("Bring new rows", "predict")),
      rows && item("tick", "Sheets of comparable cases", "A page for each new row, which shows how its prediction adds up. For one row, press Why? beside it.",
        download("Workbook", sheets("xlsx")), download("Pages", sheets("html"))),
      made && item("table", "Predictions of the training rows", "Each row as predicted from the others, to check in your own way.", download("CSV", ownRows("csv")), download("Excel", ownRows("xlsx"))),
      made && item("curve", "Each column's effect", "A table of relativities: what each value adds to a prediction, or multiplies it by.",
        download("CSV", effects("csv")), download("Excel", effects("xlsx"))),
      decisions && item("flag", "Your review decisions", "The command below needs this file beside the table.", saved("Decisions", decisions))),
    jobs.length > 0 && card("Repeat this work", "Run these commands in the folder that holds your files.", command(jobs.map((job) => job.line).join("\n")),
      renamed.map((name) => h("p.quiet", `${name} stands for the ${state.originals[name]} that you brought. Put its own name there.`))),
  ];
}
