// How a service is reached: its addresses and names, and why a target gets no traffic.

import { to } from "../router.js";
import { h } from "../dom.js";
import { badge, facts, link, note, panel, prose, table } from "../components.js";
import { count, number, sentence, short } from "../format.js";

const TONES = { healthy: "good", unhealthy: "bad", unavailable: "bad" };

const lines = (items) => items.length > 0 && items.map((each) => h("", each));
const code = (text) => h("code", text);

function route({ address, containerPort, targetGroup, served }) {
  return [
    address && [code(address), " "],
    note(`to container port ${containerPort}`, targetGroup && `, through ${targetGroup}`),
    address && !served && [" ", badge("warn", "not served")],
  ];
}

function targets(rows) {
  return table("targets", rows, (each) => each.task, {
    Target: (each) => [link(to("tasks", each.task), short(each.task)), note(each.host)],
    Address: (each) => lines(each.addresses.map(code)),
    Health: (each) => [
      h(".line", badge(TONES[each.health] ?? "busy", each.health)),
      each.why && note(sentence(each.why)),
    ],
  });
}

function weights(all) {
  const age = (each) => (each.isNew ? "new" : "old");
  const legend = (each) =>
    h(
      "li",
      { key: `${each.definition} ${age(each)}`, class: age(each) },
      h("b", `${number(each.percent)}%`),
      ` to ${each.definition} `,
      note(`${age(each)}, ${count(each.ready, "ready task")}`),
    );
  return h(
    ".padded.weights",
    h(
      ".bar",
      { "aria-hidden": "true" },
      all.map((each) => h("i", { class: age(each), "--share": each.percent / 100 })),
    ),
    h("ul", { "aria-label": "Weights" }, all.map(legend)),
  );
}

export function trafficPanel(traffic) {
  if (!traffic) return null;
  return panel(
    "Traffic",
    `${number(traffic.inRotation)} of ${count(traffic.tasks, "task")} in rotation`,
    traffic.problems.map((each) => h(".padded", h("p.why", prose(sentence(each))))),
    traffic.weights.length > 0 && weights(traffic.weights),
    facts([
      ["Address", lines(traffic.routes.map(route))],
      ["Name", lines(traffic.names.map(code))],
      ["Alias", lines(traffic.aliases.map(code))],
    ]),
    traffic.targets.length > 0 && targets(traffic.targets),
  );
}
