// How good a model is, beside the others that were tried, and its full report.

import { h } from "../dom.js";
import { settingInWords } from "../form.js";
import { badge, button, card, counted, fold, heading, link, note, notices, repeat, segments, standing, table, targetChoice } from "../parts.js";
import { fileLink, isDone, need, part, set, state } from "../store.js";
import { choicesOf, fitOf, label, models, ofTarget, reportOrder, resultsOf, summaryOf, tables } from "../work.js";
import { settingsForm } from "./setup.js";

export function results(chosen) {
  const [job, view] = [summaryOf(chosen), part("results")];
  if (!isDone(job)) return [heading("Results", label(chosen.name)), standing(job, "Opening the model")];
  const summary = job.result;
  const tabs = { summary: "Summary", compare: `Compare fits (${models().length})`, report: "Full report" };
  const tab = view.tab ?? "summary";
  return [
    heading(`Predicting ${ofTarget(summary).target}`, [summary.file, counted(summary.rows, "row"), counted(summary.predictors, "predictor")].filter(Boolean).join(" · "),
      targetChoice(summary), link("Explore", "profiler"), link("Predict new rows", "predict", "primary")),
    segments("View", Object.entries(tabs), tab, (picked) => set(view, { tab: picked })),
    { summary: overview, compare, report }[tab](chosen, job),
  ];
}

/** Remedies change the settings of the next fit, if the model's table is the one that is open. */
export function remedies(chosen) {
  if (!tables().length || fitOf(chosen)?.order.files[0] !== tables()[0]) return (text) => text;
  return settingsForm({ elsewhere: true }).word;
}

function overview(chosen, job) {
  const told = { notices: job.notices.filter((text) => !text.startsWith(`${job.order.files[0]}: `)) }; // the Data screen has the rest
  const [result, word] = [ofTarget(job.result), remedies(chosen)];
  const { method, cards, scores } = result.page;
  const remark = ({ serious, message, rows }) => note(serious ? "warning" : "info", word(message), rows?.length > 0 && [" ", h("a", { href: "#review" }, "Review doubtful rows")]);
  return [
    card(null, null, h("p.answer", result.answer), h("p.quiet", method)),
    h("div.thirds", cards.map(score)),
    result.remarks.length + told.notices.length > 0
      ? card("What deserves a look", null, result.remarks.map(remark), notices(told, word))
      : note("good", "None of the checks found a reason to doubt these scores."),
    card(null, null, h("div",
      fold("All scores", table("All scores", scores.header, scores.rows, { columnClasses: [, "wraps"] }), h("p.quiet", scores.caption)),
      fold("How each column was used", table("Columns", ["Column", "Use"], Object.entries(job.result.columns))),
      repeat(job))),
  ];
}

const score = ({ title, caption, bars }) => h("section.card.score",
  h("h2", title), h("p.figure", bars[0].text),
  h("div.bars", bars.map((bar) => [h("span", bar.label),
    h("span.track", h("i", { class: bar.strong && "strong", style: { width: `${100 * bar.length}%` } })), h("span.number", bar.text)])),
  h("p.help", caption));

function compare(chosen, job) {
  const { target, page } = ofTarget(job.result);
  const titles = page.cards.map((each) => each.title);
  const line = (each) => {
    const [made, summary] = [fitOf(each), summaryOf(each).result];
    const result = summary && (resultsOf(summary).find((one) => one.target === target) ?? resultsOf(summary)[0]);
    const changes = made && Object.entries(choicesOf(made)).filter(([name]) => name !== "target").map((pair) => badge(settingInWords(...pair)));
    return [
      each.name === chosen.name ? badge("In use", "accent")
        : button("Use", () => set(state.draft, { model: each.name }), "small", { "aria-label": `Use ${label(each.name)}` }),
      h("strong", label(each.name)), result?.target,
      h("div.badges", made ? (changes.length ? changes : badge("Defaults")) : badge(each.job ? `Rows added to ${label(each.job.order.files[0])}` : "Saved model")),
      result?.scores.count.toLocaleString("en"),
      ...titles.map((title) => result?.page.scores.rows.find((row) => row[0] === title)?.[2] ?? "–"),
    ];
  };
  return card("The fits that you tried", "Scores are comparable only on the same rows, tested the same way. Dropping hard rows improves a score without improving the model.",
    table("Fits", ["", "Model", "Target", "Settings", "Rows scored", ...titles], models().map(line), { rowClasses: models().map((each) => each.name === chosen.name && "marked") }),
    h("div.actions", link("Try other settings", "setup")));
}

function report(chosen) {
  const job = need(reportOrder(chosen));
  return standing(job, "Drawing the report") ?? h("iframe.report", { key: job.id, title: "The full report", src: fileLink(Object.values(job.outputs)[0], "view") });
}
