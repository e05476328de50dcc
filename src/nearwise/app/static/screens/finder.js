// Find the settings that give the best outcome, among those that the data support.

import { h } from "../dom.js";
import { amount, button, choice, download, given, icon, notices, percent, repeat, standing } from "../parts.js";
import { finished, isActive, isDone, jobOf, set, start } from "../store.js";

const OF_AMOUNTS = [["max", "The highest outcome"], ["min", "The lowest outcome"], ["value", "A wanted value"], ["limits", "Least chance of missing limits"]];
const OF_CLASSES = [["max", "The highest chance"], ["min", "The lowest chance"], ["value", "A wanted chance"]];

/** The options that give a command these values. A number here has a point, whatever the table had. */
export function typed(option, values, view, own) {
  const items = Object.entries(values).map(([name, value]) => `${name}=${value ?? ""}`);
  return { target: view.target, ...(items.length && { [option]: items }), ...(view.decimal_comma && { decimal: "point" }), ...(own.level && { interval: String(own.level) }) };
}

export function finder(chosen, view, values, own, move) {
  const isClass = view.classes.length > 0;
  const [aim, locked, of] = [own.aim ?? "max", own.locked ?? [], view.classes.map(String).includes(own.of) ? own.of : String(view.classes.at(-1))];
  const goal = aim === "limits" ? { lower: own.lower, upper: own.upper } : { goal: aim === "value" ? own.value : aim };
  const stated = Object.entries(goal).filter(([, value]) => value);
  const fixed = Object.fromEntries(locked.map((name) => [name, values[name]]));
  const order = { command: "optimize", files: [chosen.name], options: { ...Object.fromEntries(stated), ...(isClass && { of }), ...typed("fixed", fixed, view, own), json: true } };
  const job = own.search && jobOf(own.search);
  const apply = (answer) => move(Object.fromEntries(Object.keys(view.case).filter((name) => name in answer).map((name) => [name, typeof answer[name] === "string" ? given(answer[name]) : answer[name]])));
  const find = async () => {
    if (isActive(job)) return;
    set(own, { search: order });
    const found = await finished(await start(order));
    if (isDone(found)) apply(found.result.settings[0]);
  };
  const number = (name, text) => h("label.field", h("span", text), h("input", { inputmode: "decimal", value: own[name] ?? "", oninput: (event) => set(own, { [name]: event.target.value }) }));
  return h("aside.card.launch.finder",
    h("h2", "Find the settings"),
    h("p.quiet", "Only combinations that are like your real cases are tried."),
    h("label.field", h("span", "Goal"), choice("Goal", isClass ? OF_CLASSES : OF_AMOUNTS, aim, (picked) => set(own, { aim: picked }))),
    isClass && h("label.field", h("span", "Of the class"), choice("Of the class", view.classes.map((name) => [name, name]), of, (picked) => set(own, { of: picked }))),
    aim === "value" && number("value", isClass ? "Chance, from 0 to 1" : `Wanted ${view.target}`),
    aim === "limits" && h("div.fields.two", number("lower", "Lower limit"), number("upper", "Upper limit")),
    h("p.help.locks", icon("locked"), locked.length ? `Kept as set: ${locked.join(", ")}` : "Lock any column that you cannot change."),
    button("Find the settings", find, "primary wide", { disabled: !stated.length, "aria-busy": isActive(job) }),
    standing(job, "Searching"), notices(job), isDone(job) && answers(job, view, values, apply));
}

function answers(job, view, values, apply) {
  const { json, ...options } = job.order.options;
  const outcome = (answer) => (answer.probability_out_of_spec != null ? `${percent(answer.probability_out_of_spec)} miss`
    : options.of != null ? percent(answer[`probability_${options.of}`]) : amount(answer.prediction));
  const isShown = (answer) => Object.keys(view.case).every((name) => !(name in answer) || given(answer[name]) === given(values[name]));
  return [
    h("div.answers", { role: "group", "aria-label": "Best settings" }, job.result.settings.map((answer, at) => h("button",
      { type: "button", "aria-pressed": isShown(answer), onclick: () => apply(answer) }, h("span", at ? `Alternative ${at}` : "Best"), h("strong", outcome(answer))))),
    h("p.help", "These are associations in past data. Confirm a setting by trying it."),
    download("Settings for Excel", { ...job.order, options: { ...options, output: "best-settings.xlsx" } }, "small"), repeat(job),
  ];
}
