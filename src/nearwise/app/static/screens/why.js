// The dialog that shows the past cases behind one prediction.

import { h } from "../dom.js";
import { form } from "../form.js";
import { button, download, fold, icon, note, notices, repeat, standing, table } from "../parts.js";
import { need, part, redraw, state } from "../store.js";
import { resultsOf } from "../work.js";

let asked = null; // while the dialog is open: explain's files and options, and the rows struck out

/** A button that opens the dialog. */
export const whyButton = (name, files, options, text = "Why?") => button(text,
  () => { asked = { files, options, without: [] }; redraw(); }, "small", { "aria-label": name });

/** The option that gives a model's sheets the user's words for names and codes. */
export const sheetLabels = (model) => part("sheet", model);

export function why() {
  if (!asked) return "";
  const { files, without } = asked;
  const order = (more) => ({ command: "explain", files, options: { ...asked.options, without, ...more } });
  const sheet = (format) => order({ ...sheetLabels(files[0]), output: `comparables.${format}` });
  const job = need(order({ json: true }));
  queueMicrotask(() => document.querySelector("dialog:not([open])")?.showModal());
  return h("dialog", { "aria-labelledby": "why", onclose: () => { asked = null; redraw(); } }, h("div.stack",
    h("div.spread", h("h2", { id: "why" }, "The cases behind this prediction"), h("div.actions",
      download("Sheet to send", sheet("html"), "small"), download("Sheet for Excel", sheet("xlsx"), "small"),
      button([icon("cross"), "Close"], (event) => event.target.closest("dialog").close(), "small", { autofocus: true }))),
    // One node, so that the fold below stays open when the answer comes.
    h("div.stack", without.length > 0 && note("info", `Struck out: ${without.join(", ")}. `, button("Bring them back", strike([]), "text")),
      standing(job, "Finding the most similar rows") ?? resultsOf(job.result).map(account), notices(job)),
    fold("Plain words for the sheet", form("sheet", [state.commands.explain.options.label], sheetLabels(files[0])).fields()),
    repeat(job)));
}

const strike = (names) => () => {
  asked.without = names;
  document.querySelector("dialog [autofocus]").focus(); // since the pressed button goes
  redraw();
};

function account({ sentences: [[headline, ...rest]], grids: [{ header, lines }], neighbors }) {
  const strikeOut = ([row]) => {
    const near = neighbors.find((each) => String(each.row) === row.replaceAll(",", ""));
    return near && button("Strike out", strike([...asked.without, String(near.id ?? near.row)]), "text", { "aria-label": `Strike out row ${near.row}` });
  };
  return [
    h("p.answer", headline),
    table("The most similar past rows", ["", ...header], lines.map((line) => [strikeOut(line), ...line]), { rowClasses: ["marked"] }),
    h("ul", rest.map((text) => h("li", text))),
  ];
}
