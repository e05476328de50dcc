// Settings, drawn from the commands' own options, so that a new option appears by itself.

import { h } from "./dom.js";
import { button, choice, icon, sentence } from "./parts.js";
import { set } from "./store.js";

// Where an option's own name would puzzle someone who has not read the manual.
const LABELS = {
  "n-neighbors": "Neighbours (k)", "max-neighbors": "Most neighbours", k: "Neighbours", task: "Kind of target",
  textbook: "Textbook model", by: "A model for each", weights: "Neighbour weights", weight: "Case weight",
  id: "ID", features: "Use only", exclude: "Leave out", p: "Minkowski power", "random-state": "Seed",
  "n-jobs": "Threads", "skip-top": "Lines above the table", "skip-bottom": "Rows below the table",
  "skip-line": "Lines to skip", header: "First row has names", decimal: "Decimal mark", missing: "Means missing",
  set: "A column that the file lacks", interval: "Share of outcomes in the range", "within-km": "Within kilometres",
  lower: "Lower limit", upper: "Upper limit", compare: "Compare with", query: "Rows to look up",
};
const CHOICES = {
  regression: "Amounts", classification: "Classes", dmy: "Day first", mdy: "Month first", ymd: "Year first",
  fraction: "12% is 0.12", points: "12% is 12",
};
const FLAG = /(--[a-z][a-z-]*[a-z](?:[ =](?:'[^']*'(?:"'"'[^']*')*|[^\s,;]*[^\s,;.]))?)/;
const OF_CELLS = ["missing", "not-missing"]; // whose remedies always give a value, and it may be any word

export const labelOf = (name) => LABELS[name] ?? sentence(name);
export const settingInWords = (name, value) => (value === true ? labelOf(name)
  : `${labelOf(name)}: ${value === false ? "no" : [value].flat().map((each) => CHOICES[each] ?? each).join(", ")}`);

/**
 * The fields of some `options`, which change `values`. `columns` are offered as they are typed.
 * A field is marked if `error` names it, and `after` a remedy is pressed, it gets a way to show the field.
 */
export function form(id, options, values, { columns = [], error = "", after = (show, wasSet) => wasSet || show() } = {}) {
  const named = new Set(error.match(/(?<=--)[a-z-]+/g));
  const byName = new Map(options.map((option) => [option.name, option]));

  function reveal(name) {
    const control = document.getElementById(`${id}-${name}`);
    control?.closest("details")?.setAttribute("open", "");
    control?.focus();
  }

  function field(option) {
    const { name } = option;
    const own = { id: `${id}-${name}`, "aria-describedby": `${id}-${name}-help`, "aria-invalid": named.has(name), "aria-label": null };
    const put = (value) => set(values, { [name]: value });
    const help = h("p.help", { id: own["aria-describedby"] }, option.help.replace(/ (May be repeated|Repeat it for several)\./, ""));
    if (option.kind === "flag" && option.default != null) {
      const onchange = ({ target }) => put(target.checked === option.default ? null : target.checked);
      return h("div.field", h("label.tick", h("input", { ...own, type: "checkbox", checked: values[name] ?? option.default, onchange }), labelOf(name)), help);
    }
    const list = /column|predictor/i.test(option.help) || name.startsWith("as-") ? `${id}-columns` : null;
    const typed = { ...own, list, autocomplete: "off", spellcheck: "false" };
    let control = h("input", { ...typed, value: values[name] ?? "", placeholder: option.default, onchange: ({ target }) => put(target.value) });
    if (option.many) control = tags(values[name] ?? [], put, typed);
    else if (option.kind === "flag") control = choice(name, [["", "Automatic"], [true, "Yes"], [false, "No"]], values[name], (v) => put(v ? v === "true" : null), own);
    else if (option.choices.length) control = choice(name, [["", "Automatic"], ...option.choices.map((c) => [c, CHOICES[c] ?? c])], values[name], put, own);
    return h("div.field", h("label", { for: own.id }, labelOf(name)), control, help);
  }

  /** A remedy such as "--loss absolute" becomes a button that applies it, or else shows its field. */
  function remedy(text) {
    const [, flag, typed = ""] = text.match(/^--([a-z-]+)(?:[ =](.*))?$/s);
    const option = byName.get(flag) ?? byName.get(flag.replace(/^no-/, ""));
    if (!option) return text;
    let value = typed.replace(/^'(.*)'$/s, "$1").replaceAll(`'"'"'`, "'"); // as a shell would
    const isValue = option.kind !== "flag"
      && (value !== typed || (typed && OF_CELLS.includes(option.name)) || /^-?\d/.test(value) || [...option.choices, ...columns, "row", "balanced", "comma", "point"].includes(value));
    if (!isValue) value = option.kind === "flag" ? flag === option.name : null;
    const apply = () => {
      if (value != null) set(values, { [option.name]: option.many ? [...new Set([...values[option.name] ?? [], value])] : value });
      after(() => reveal(option.name), value != null);
    };
    const isApplied = value != null && [values[option.name]].flat().includes(value);
    const words = value == null ? labelOf(option.name) : settingInWords(option.name, value);
    return [button([isApplied && icon("tick"), words], apply, "remedy"), !isValue && typed && ` ${typed}`];
  }

  return {
    field: (name) => byName.has(name) && field(byName.get(name)),
    fields: (keep = () => true) => h("div.fields", options.filter(keep).map(field)),
    columns: h("datalist", { id: `${id}-columns` }, columns.map((value) => h("option", { value }))),
    word: (text) => text.replace(/\bPass (?=--)/g, "Choose ").replace(/\bpass (?=--)/g, "choose ")
      .split(FLAG).map((piece, at) => (at % 2 ? remedy(piece) : piece)),
  };
}

/** Word the remedies of two forms. */
export const both = (first, second) => (text) => first(text).flat().map((piece) => (typeof piece === "string" ? second(piece) : piece));

function tags(items, put, typed) {
  const add = ({ target }) => {
    if (target.value) put([...items, target.value]);
    target.value = "";
  };
  const remove = (at) => () => { put(items.toSpliced(at, 1)); document.getElementById(typed.id).focus(); };
  return h("div.tags",
    h("span.held", items.map((item, at) => h("span.tag", item, h("button", { type: "button", "aria-label": `Remove ${item}`, onclick: remove(at) }, icon("cross"))))),
    h("input", { ...typed, placeholder: "Add…", onchange: add }));
}

/** A fold's title, with how many of its options are set. */
export function withCount(title, options, values) {
  const count = options.filter((option) => option.name in values).length;
  return [title, count > 0 && h("span.badge.accent", `${count} set`)];
}
