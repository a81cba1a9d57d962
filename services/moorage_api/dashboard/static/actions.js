// The buttons that change a cluster, and the confirmation that each asks for.

import { currentRoute } from "./router.js";
import { h } from "./dom.js";
import { request } from "./api.js";
import { count, number, short } from "./format.js";

/** Longer than the api service's own deadline, so that its answer arrives if it has one. */
const TIMEOUT_MS = 20000;

let app;
/** The action that waits to be confirmed, as it was when its button was pressed. */
let asked = null;

export const connectActions = (given) => (app = given);

/** `action.body` makes the request of `action.operation` from the form's values. */
function button(label, action, tone) {
  const ask = () => {
    asked = { label, cluster: currentRoute().cluster, ...action };
    app.redraw();
    const dialog = document.querySelector("dialog.confirmation");
    dialog.showModal();
    dialog.querySelector("input")?.select();
  };
  return app.mayWrite() && h("button.button", { key: label, class: tone, onclick: ask }, label);
}

export const cancelAction = () => (asked = null);

async function send(event) {
  event.preventDefault();
  const action = asked;
  const values = Object.fromEntries(new FormData(event.target));
  const body = JSON.stringify(action.body({ ...values, cluster: action.cluster }));
  Object.assign(action, { sending: true, error: "" });
  app.redraw();
  try {
    await request(`actions/${action.operation}`, { method: "POST", body, timeoutMs: TIMEOUT_MS });
    if (asked === action) asked = null;
  } catch (error) {
    const unsure = error.status === 0 || error.status >= 500;
    action.error = error.message + (unsure ? " It may have been carried out all the same." : "");
  }
  action.sending = false;
  app.redraw();
  app.poll();
}

export function confirmation() {
  if (!asked) return null;
  const { label, title, text, warnings = [], field, dangerous, cluster, sending, error } = asked;
  const close = () => app.redraw(cancelAction());
  return h(
    "dialog.confirmation",
    {
      "aria-label": title,
      oncancel: (event) => sending && event.preventDefault(),
      onclose: close,
    },
    h(
      "form",
      { onsubmit: send },
      h("", h("h2", title), h("span.note", `In the cluster ${cluster}`)),
      h("p", text),
      warnings.map((each) => h("p.why", each)),
      field,
      error && h("p.why.error", { role: "alert" }, error),
      h(
        ".controls",
        h("button.button", { type: "button", disabled: sending, onclick: close }, "Cancel"),
        h("button.button", { class: dangerous ? "danger" : "primary", disabled: sending }, label),
      ),
    ),
  );
}

const scale = ({ name, desired }) =>
  button("Scale", {
    title: `Scale ${name}?`,
    text: `Its desired count is ${number(desired)}. A lower count stops tasks.`,
    field: h(
      "label",
      "Desired count",
      h("input", { name: "count", type: "number", min: 0, required: true, value: desired }),
    ),
    operation: "UpdateService",
    body: ({ cluster, count }) => ({ cluster, service: name, desiredCount: Number(count) }),
  });

const promote = ({ name, definition }, { arn, pause }) =>
  button(
    "Promote",
    {
      title: `Promote the release of ${name}?`,
      text: `The release of ${definition} goes on from this pause, to its end or its next pause.`,
      operation: "ContinueServiceDeployment",
      body: () => ({ serviceDeploymentArn: arn, hookId: pause.id, action: "CONTINUE" }),
    },
    "primary",
  );

/** Unless the `target` is `named`, it does what `moorage rollback` does with no revision. */
export function rollBack({ name, nextDefinition, unfinished, deployment }, target, { named } = {}) {
  return button("Roll back", {
    title: `Roll ${name} back to ${target}?`,
    text: unfinished
      ? `The release of ${nextDefinition} ends as failed, and its tasks stop.`
      : `Tasks of ${target} replace those of ${nextDefinition}, in a rolling update.`,
    dangerous: true,
    operation: "Moorage.RollBackService",
    body: ({ cluster }) => ({
      cluster,
      service: name,
      deploymentId: deployment,
      taskDefinition: named && target,
    }),
  });
}

export function serviceActions(service, release, rollbackTarget) {
  return (
    service.active && [
      release?.pause && promote(service, release),
      rollbackTarget && rollBack(service, rollbackTarget),
      !service.daemon && scale(service),
    ]
  );
}

export function taskActions({ id, state, service }) {
  if (state === "STOPPING" || state === "STOPPED") return null;
  return button("Stop", {
    title: `Stop the task ${short(id)}?`,
    text: service ? `Its service, ${service}, will replace it.` : "Nothing will replace it.",
    dangerous: true,
    operation: "StopTask",
    body: ({ cluster }) => ({ cluster, task: id, reason: "Task stopped from the dashboard" }),
  });
}

export function instanceActions({ id, hostname, tasks, registered, draining, drainWarnings }) {
  const setStatus = (status) => ({
    operation: "UpdateContainerInstancesState",
    body: ({ cluster }) => ({ cluster, containerInstances: [id], status }),
  });
  if (!registered || !app.mayAdminister()) return null;
  if (draining) {
    return button("End the drain", {
      title: `End the drain of ${hostname}?`,
      text: "It takes new tasks again.",
      ...setStatus("ACTIVE"),
    });
  }
  return button("Drain", {
    title: `Drain ${hostname}?`,
    text: `It takes no new tasks, and services move theirs away. It has ${count(tasks, "task")}.`,
    warnings: drainWarnings,
    dangerous: true,
    ...setStatus("DRAINING"),
  });
}
