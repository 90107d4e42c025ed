// Polls the API, shows the federation, and sends what the operator does.

import { drawChart } from "./chart.js";
import { showDevices } from "./devices.js";
import { bytes, count, duration, percent } from "./format.js";

const POLL_MILLISECONDS = 1000;
const ONLINE = ["starting", "idle", "training", "uploading", "delivered", "failed", "cloned"];
const element = (id) => document.getElementById(id);
let status = null, rounds = [], serverTime = 0;

async function call(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json", "X-Fedmrl": "1" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, { ...(body && post), signal: AbortSignal.timeout(30000) }).catch(() => {
    throw new Error("The aggregator does not answer. What is shown may be out of date.");
  });
  serverTime = Date.parse(response.headers.get("Date")) / 1000;
  const answer = response.status === 204 ? null : await response.json();
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}

function defencesOf({ averaging, defences, privacy }) {
  if (defences.epsilon) return `ε ${+(privacy?.epsilon ?? 0).toPrecision(3)} of ${defences.epsilon} spent`;
  return `${averaging} averaging${defences.secure ? ` in secure sums of ${defences.secure_minimum} or more` : ""}`;
}

function showStatus(devices) {
  const { current, task, states } = status;
  const online = ONLINE.reduce((sum, state) => sum + (states[state] ?? 0), 0);
  const texts = {
    task: `${task.kind} ${task.shape.join(" × ")} · ${task.classes.length} classes · ${status.recipe} recipe · ${defencesOf(status)} · ${status.broker}`,
    rounds: `${count(status.round)} of ${count(status.rounds)}`,
    accuracy: percent(status.accuracy) || "–",
    online: `${count(online)} of ${count(devices.length - (states.revoked ?? 0))}`,
    traffic: bytes(status.bytes_up + status.bytes_down),
    doing: `${status.doing[0].toUpperCase()}${status.doing.slice(1)}.${status.paused && current ? " Pausing after it." : ""}`,
    delivery: current?.selected
      ? `${count(current.delivered)} of ${count(current.selected)} delivered, quorum ${count(current.quorum)}, ` +
        (current.deadline_at > serverTime ? `deadline in ${duration(current.deadline_at - serverTime)}.` : "deadline passed.")
      : "",
    pause: status.paused ? "Resume" : "Pause",
    known: `So far: ${task.classes.join(", ")}`,
  };
  for (const [id, text] of Object.entries(texts)) if (element(id).textContent !== text) element(id).textContent = text;
  element("progress").value = current?.selected ? current.delivered / current.selected : 0;
  Object.assign(element("rollback").querySelector("input"), { min: status.earliest_round, max: status.round });
}

function showCharts() {
  drawChart(element("accuracy-chart"), rounds, { first: "accuracy" }, percent);
  drawChart(element("traffic-chart"), rounds, { first: "bytes_down", second: "bytes_up" }, bytes);
}

function showTrouble(error) {
  element("trouble").textContent = error?.message ?? "";
  element("trouble").hidden = !error;
}

async function refresh() {
  let devices, last;
  [status, devices, [last]] = await Promise.all([call("status"), call("devices"), call("rounds?last=1")]);
  if (last?.closed_at !== rounds.at(-1)?.closed_at) {
    rounds = await call("rounds?last=2000");
    showCharts();
  }
  showStatus(devices);
  showDevices(devices, status.current?.waiting_for ?? [], serverTime);
  showTrouble(null);
}

async function poll() {
  if (!document.hidden || !status) await refresh().catch(showTrouble);
  setTimeout(poll, POLL_MILLISECONDS);
}

function showInvitations(lines) {
  const fields = Object.entries(lines).map(([name, line]) => {
    const label = document.createElement("label"), field = document.createElement("input");
    Object.assign(field, { defaultValue: line, readOnly: true, onfocus: () => field.select() });
    label.append(name, field);
    return label;
  });
  element("lines").replaceChildren(...fields);
  element("loopback").hidden = !/\/\/(127\.|localhost:|\[::1\])/.test(status.broker);
  element("download").href = URL.createObjectURL(new Blob(Object.entries(lines).map((pair) => `${pair.join(" ")}\n`)));
  element("invited").showModal();
}

// What each dialog does with its fields.
const ACTIONS = {
  invite: async ({ names, replace, username, password, certificate }) => {
    const login = { username: username || null, password: password || null, certificate: certificate || null };
    showInvitations(await call("invite", { names: names.split(/[\s,]+/).filter(Boolean), replace: Boolean(replace), ...login }));
  },
  revoke: ({ name }) => call("revoke", { name }),
  extend: ({ rounds }) => call("extend", { rounds: Number(rounds) }),
  rollback: ({ round }) => call("rollback", { round: Number(round) }),
  classes: ({ name }) => call("classes", { names: [name] }),
};

for (const dialog of document.querySelectorAll("dialog")) {
  const form = dialog.querySelector("form");
  form.onreset = () => dialog.close();
  form.onsubmit = async (event) => {
    event.preventDefault();
    event.submitter.disabled = true;
    try {
      await ACTIONS[dialog.id](Object.fromEntries(new FormData(form)));
      form.reset();
      refresh().catch(showTrouble);
    } catch (error) {
      form.querySelector("output").value = error.message;
    }
    event.submitter.disabled = false;
  };
}

document.addEventListener("click", ({ target: { dataset } }) => {
  if (dataset.name) element("revoke").querySelector("input").value = dataset.name;
  if (dataset.opens) element(dataset.opens).showModal();
});
element("pause").onclick = () => call(status.paused ? "resume" : "pause", {}).then(refresh).catch(showTrouble);
new ResizeObserver(showCharts).observe(element("accuracy-chart"));
poll();
