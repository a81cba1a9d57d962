// The keyboard's shortcuts. All else is links and buttons, which Tab and Enter reach.

import { to } from "./router.js";
import { h } from "./dom.js";

export const SECTIONS = [
  "overview",
  "stuck",
  "services",
  "tasks",
  "instances",
  "queues",
  "schedules",
];

const HELP = [
  ["1 – 7", "Go to a section"],
  ["/", "Search this list"],
  ["j k", "Next and previous row"],
  ["Enter", "Open it"],
  ["Esc", "Leave the search, or close this"],
  ["?", "Show this list"],
];

export const showHelp = () => document.querySelector("dialog.help")?.showModal();

export function help() {
  return h(
    "dialog.help",
    { "aria-label": "Shortcuts" },
    h("h2", "Shortcuts"),
    h(
      "dl",
      HELP.map(([keys, meaning]) => [h("dt", h("kbd", keys)), h("dd", meaning)]),
    ),
    h("button.button", { onclick: (event) => event.target.closest("dialog").close() }, "Close"),
  );
}

function moveBy(step) {
  const rows = [...document.querySelectorAll("[data-row]")].filter((row) => row.querySelector("a"));
  const at = rows.findIndex((row) => row.contains(document.activeElement));
  rows[at < 0 ? 0 : at + step]?.querySelector("a").focus();
}

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]"))
    return;
  const typing = event.target.matches("input, select");
  const section = /^[1-7]$/.test(event.key) && SECTIONS[event.key - 1];
  const action = typing
    ? { Escape: () => event.target.blur() }[event.key]
    : ({
        "/": () => document.querySelector("input.search")?.focus(),
        "?": showHelp,
        j: () => moveBy(1),
        k: () => moveBy(-1),
      }[event.key] ??
      (section && (() => location.assign(to(section)))));
  if (action) {
    event.preventDefault();
    action();
  }
}
