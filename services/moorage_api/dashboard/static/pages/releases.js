// A service's release under way, and its history.

import { rollBack } from "../actions.js";
import { clusterOption } from "../router.js";
import { h } from "../dom.js";
import { badge, empty, note, panel, prose, since, table, until } from "../components.js";
import { count, duration, moment, number, sentence } from "../format.js";

const STRATEGIES = { BLUE_GREEN: "Blue/green", CANARY: "Canary", LINEAR: "Linear" };
const RESULTS = { completed: "good", failed: "bad", "rolled back": "bad", "in progress": "busy" };
const CHANGES_SHOWN = 4;

export const strategyName = (name) => STRATEGIES[name] ?? "Rolling";

export function releasePanel(service, release) {
  if (!release) return null;
  const { strategy, stage, steps, pause, bakeEnds } = release;
  const step = ({ name, bakeSeconds, progress }) =>
    h(
      "li",
      { class: progress, "aria-current": progress === "current" && "step" },
      h("b", name),
      bakeSeconds > 0 && note(`bakes ${duration(bakeSeconds * 1000).replace(/ 0 \w+$/, "")}`),
    );
  const waiting = pause
    ? h(
        "p.countdown",
        h("strong", "Paused until it is promoted or rolled back"),
        ` Otherwise it ${pause.continues_on_timeout ? "goes on" : "is rolled back"} `,
        until(pause.expires_at),
        ".",
      )
    : bakeEnds > 0 && h("p", "Baking. It goes on ", until(bakeEnds), ".");
  return panel(
    "Release",
    [`${strategyName(strategy)} release of ${service.definition}`, badge("code", stage)],
    h(".padded", steps.length > 0 && h("ol.steps", steps.map(step)), waiting),
  );
}

function changes({ changes: all, moreChanges, cause }) {
  const more = Math.max(all.length - CHANGES_SHOWN, 0) + moreChanges;
  const change = ({ field, before, after }) =>
    h(
      "",
      h("code", field),
      " ",
      before === null && after === null ? "changed" : `${before ?? "none"} → ${after ?? "none"}`,
    );
  return [
    all.slice(0, CHANGES_SHOWN).map(change),
    more > 0 && note(`and ${count(more, "more field")}`),
    cause && h("span.note.clamped", { title: cause }, sentence(cause)),
  ];
}

export function historyPanel(service, { entries, more }) {
  const canReturnTo = ({ result, taskDefinition }) =>
    service.active &&
    result === "completed" &&
    taskDefinition &&
    taskDefinition !== service.definition;
  const command = `moorage history ${service.name}${clusterOption()}`;
  const columns = {
    When: ({ at }) => [moment(Date.parse(at)), note(since(Date.parse(at)), " ago")],
    Change: (each) => [sentence(each.kind), note(each.taskDefinition)],
    By: ({ by, eventId, cause }) => by ?? note(cause && !eventId ? "Moorage" : "Unknown"),
    "What changed": changes,
    Result: (each) => [
      h(
        ".line.apart",
        badge(RESULTS[each.result], each.result),
        canReturnTo(each) && rollBack(service, each.taskDefinition, { named: true }),
      ),
      each.reason &&
        each.result !== "completed" &&
        h("span.note.clamped", { title: each.reason }, prose(each.reason)),
    ],
  };
  return panel(
    "History",
    more && [`The last ${number(entries.length)}. For all:`, h("code", command)],
    entries.length
      ? table("history", entries, (each) => `${each.at} ${each.kind}`, columns)
      : empty("No change is recorded"),
  );
}
