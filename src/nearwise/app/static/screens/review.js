// Go through the doubtful rows, decide on each, and fit again.

import { h } from "../dom.js";
import { form } from "../form.js";
import { badge, button, card, choice, counted, download, empty, fileButton, fold, given, heading, link, note, pager, records, repeat, saved, sentence, standing, trouble, waiting } from "../parts.js";
import { ask, attempt, isActive, isDone, jobOf, part, rowsOf, set, start, state } from "../store.js";
import { choicesOf, fit, fitOf, optionsOf, resultsOf, sharedWith } from "../work.js";
import { remedies } from "./results.js";
import { whyButton } from "./why.js";

const PAGE = 10;
const MAX_CELLS = 40; // of a row, under its reason
const EXTRAS = {
  importance: "How much worse predictions get when a column is shuffled",
  data_value: "The rows that help predictions least",
  stress: "Each rule, as problems are added to the table",
};

export function review(chosen) {
  const made = fitOf(chosen);
  const title = (...actions) => heading("Review doubtful rows", "Mend what is a mistake, and keep what is real. Your file is never changed.", actions);
  if (made?.order.files.length !== 1) {
    return [title(), empty("flag", "This needs a fit on one table", "The rows are checked against their file. Bring the table as one file, and fit it here.", link("Go to the data", "data", "primary"))];
  }
  const extras = part("audit", chosen.name);
  const order = { command: "audit", files: made.order.files, options: { ...sharedWith("audit", choicesOf(made)), ...extras, review: "review.xlsx", json: true } };
  // The current model's column is no predictor, though the audit has no comparison to make.
  if (made.order.options.compare) order.options.exclude = [...order.options.exclude ?? [], made.order.options.compare];
  const job = jobOf(order);
  const checks = fold("Further checks", form("audit", optionsOf("audit", "Parameters"), extras, { error: job?.error }).fields());
  if (!isDone(job)) {
    return [title(), standing(job, "Checking every row") ?? empty("flag", "Which rows look wrong?",
      "Each row is set beside the rows most like it, to find slips, wrong units and wrong labels.", button("Look for doubtful rows", () => start(order), "primary")),
    card(null, null, checks)];
  }
  const refit = (corrections) => {
    set(part("settings", made.order.files[0]), { corrections });
    return fit(made.order.files, { ...choicesOf(made), corrections });
  };
  const found = resultsOf(job.result);
  const word = remedies(chosen);
  const { json, review: _, ...plain } = order.options;
  return [title(download("Every row's scores", { ...order, options: { ...plain, output: "audit.xlsx" } })),
    card(null, null, found.map((each) => h("p.answer", each.headline)), h("div",
      fold("What the checks found", found.map((each) => Object.entries(each.sections).map(([question, lines]) => [h("h3", question), h("ul", lines.map((line) => h("li", word(line))))]))),
      checks, repeat(job))),
    found.map((each) => Object.entries(EXTRAS).map(([name, text]) => each[name] && card(text, found.length > 1 && each.target,
      records(text, name === "data_value" ? each[name].toSorted((a, b) => (a.value ?? Infinity) - (b.value ?? Infinity)).slice(0, PAGE) : each[name])))),
    (found.some((each) => each.review.length) || order.options.corrections) && list(chosen, job.outputs.review, refit)];
}

function list(chosen, file, refit) {
  const [view, decisions] = [part("review", file), part("review", file, "lines")];
  const page = rowsOf(file, view.start ?? 0, PAGE);
  if (!page || page.error) return page ? note("error", page.error) : waiting("Opening the list");
  const count = Object.keys(decisions).length;
  const fitting = state.draft.fitting?.options.corrections && jobOf(state.draft.fitting);
  const apply = () => isActive(fitting) || attempt("review", async () => refit((await ask("decisions", { model: chosen.name, review: file, lines: decisions })).name));
  return [
    h("section.card.flush", page.rows.map((cells, at) => line(page.columns, cells, decisions, page.start + at, chosen)), pager(PAGE, page, (start) => set(view, { start }))),
    h("section.card.dock",
      h("div.spread", h("strong", count ? counted(count, "decision") : "No decisions yet"), h("div.actions",
        saved("List for Excel", file), fileButton("decided", "Use a filled-in list", refit),
        button("Apply and fit again", apply, "primary", { disabled: !count, "aria-busy": isActive(fitting) }))),
      trouble("review"), standing(fitting, "Fitting with your decisions")),
  ];
}

function line(columns, cells, decisions, position, chosen) {
  const of = (name) => cells[columns.indexOf(name)];
  const [action, value] = decisions[position] ?? [of("action") ?? "", given(of("new_value"))];
  const decide = (...decision) => set(decisions, { [position]: decision[0] || of("action") ? decision : null });
  const actions = [["", "Undecided"], ["checked", "It is right: keep it"], of("suggested") != null && ["accept", `Change it to ${given(of("suggested"))}`],
    ["correct", "Type the right value"], ["blank", "Make it blank"], ["drop", "Drop the row"]].filter(Boolean);
  const own = columns.indexOf("key") + 1; // the row's own cells follow
  return h("article.flagged", { class: action && "decided" },
    h("div",
      h("h3", `Row ${of("row")}`, badge(of("problem") ? sentence(of("problem")) : "Decided earlier", of("problem") ? "warning" : ""),
        whyButton(`Rows like row ${of("row")}`, [chosen.name], { row: [String(of("row"))] }, "Similar rows")),
      h("p", of("reason")),
      h("p.cells", columns.slice(own, own + MAX_CELLS).map((name, at) => h("span", { class: name === of("column") && "doubted" }, `${name} `, h("b", given(cells[own + at]) || "–"))))),
    h("div.stack",
      choice(`Decision on row ${of("row")}`, actions, action, (picked) => decide(picked, "")),
      action === "correct" && h("input", { "aria-label": `New value for row ${of("row")}`, placeholder: `New ${of("column")}`, value, oninput: (event) => decide(action, event.target.value) })));
}
