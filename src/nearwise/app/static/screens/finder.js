// Find the settings that give the best outcome, among those that the data support.

import { h } from "../dom.js";
import { amount, button, choice, download, entered, entry, given, icon, notices, percent, repeat, standing } from "../parts.js";
import { finished, isActive, isDone, jobOf, part, set, start, state } from "../store.js";

const OF_AMOUNTS = [["max", "The highest outcome"], ["min", "The lowest outcome"], ["value", "A wanted value"], ["limits", "Stay within limits"]];
const OF_CLASSES = [["max", "The highest chance"], ["min", "The lowest chance"], ["value", "A wanted chance"]];

/** The options that give a command these values. A number here has a point, whatever the table had. */
export function typed(option, values, view, own) {
  const items = Object.entries(values).map(([name, value]) => `${name}=${value ?? ""}`);
  return { target: view.target, ...(items.length && { [option]: items }), ...(view.decimal_comma && { decimal: "point" }), ...(own.level && { interval: String(own.level) }) };
}

/** The columns that a search never moves, and so need no lock. */
export const neverMoved = (view) => [...view.texts, view.roles.time, view.roles.exposure, view.roles.offset].filter(Boolean);

let standsFor = () => null; // the order that the card now shows, which a typed value may still change

export function finder(chosen, view, values, own, move) {
  const isClass = view.classes.length > 0;
  const wish = part("finder", chosen.name, view.target);
  const [aim, locked, of] = [wish.aim ?? "max", own.locked ?? [], wish.of ?? String(view.classes[view.positive])];
  const stated = () => Object.entries(aim === "limits" ? { lower: wish.lower, upper: wish.upper } : { goal: aim === "value" ? wish.value : aim })
    .filter(([, value]) => value != null).map(([name, value]) => [name, String(value)]);
  standsFor = () => {
    const fixed = [...locked, ...neverMoved(view).filter((name) => name in (own.case ?? {}))].map((name) => [name, { ...view.case, ...own.case }[name]]);
    return { command: "optimize", files: [chosen.name], options: { ...Object.fromEntries(stated()), ...(isClass && { of }), ...typed("fixed", Object.fromEntries(fixed), view, own), json: true } };
  };
  const job = stated().length > 0 && jobOf(standsFor()); // so that answers to another question never show
  const apply = (answer) => move(Object.fromEntries(Object.keys(view.case).filter((name) => name in answer && !locked.includes(name) && !neverMoved(view).includes(name))
    .map((name) => [name, typeof answer[name] === "string" ? given(answer[name]) : answer[name]])));
  const find = async () => {
    if (isActive(job) || !await entered()) return;
    if (!stated().length) return document.querySelector(".finder input").focus();
    const found = await finished(await start(standsFor()));
    if (isDone(found) && found === jobOf(standsFor())) apply(found.result.settings[0]);
  };
  const number = (name, text) => h("label.field", h("span", text),
    entry(text, chosen.name, isClass ? null : view.target, wish[name], (value) => set(wish, { [name]: value }), { inputmode: "decimal" }));
  return h("aside.card.launch.finder",
    h("h2", "Find the settings"),
    h("p.quiet", "Only combinations that are like your real cases are tried."),
    h("label.field", h("span", "Goal"), choice("Goal", isClass ? OF_CLASSES : OF_AMOUNTS, aim, (picked) => set(wish, { aim: picked }))),
    isClass && h("label.field", h("span", "Of the class"), choice("Of the class", view.classes.map((name) => [name, name]), of, (picked) => set(wish, { of: picked }))),
    aim === "value" && number("value", isClass ? "Wanted chance, such as 80%" : `Wanted ${view.target}`),
    aim === "limits" && h("div.fields.two", number("lower", "Lower limit"), number("upper", "Upper limit")),
    h("p.help.locks", icon("locked"), locked.length ? `Kept as set: ${locked.join(", ")}` : "Lock any column that you cannot change."),
    button("Find the settings", find, "primary wide", { "aria-busy": isActive(job) }),
    standing(job, "Searching"), notices(job), isDone(job) && answers(job, view, values, apply));
}

function answers(job, view, values, apply) {
  const { options } = job.order;
  const outcome = (answer) => (answer.probability_out_of_spec != null ? `${percent(answer.probability_out_of_spec)} miss`
    : options.of != null ? percent(answer[`probability_${options.of}`]) : amount(answer.prediction));
  const isShown = (answer) => Object.keys(view.case).every((name) => !(name in answer) || given(answer[name]) === given(values[name]));
  return [
    h("div.answers", { role: "group", "aria-label": "Best settings" }, job.result.settings.map((answer, at) => h("button",
      { type: "button", "aria-pressed": isShown(answer), onclick: () => apply(answer) }, h("span", at ? `Alternative ${at}` : "Best"), h("strong", outcome(answer))))),
    h("p.help", "These are associations in past data. Confirm a setting by trying it."),
    h("div.actions", settingsFiles(job, "small")), repeat(job),
  ];
}

/** The downloads of a search's answers. */
export function settingsFiles(job, kind) {
  const { json, ...options } = job.order.options;
  const order = (format) => ({ ...job.order, options: { ...options, output: `best-settings.${format}` } });
  return [download("Settings for Excel", order("xlsx"), kind), download("Page to send", order("html"), kind ?? "primary")];
}

/** The last search that was made with this model, if any. */
export const lastSearch = (chosen) => state.jobs.findLast((job) => isDone(job)
  && job.order.command === "optimize" && job.order.files[0] === chosen.name && job.order.options.json);
