// The table of devices. Only one page of rows exists, and a device's text only ever becomes text content.

import { count, duration, percent } from "./format.js";

const PAGE = 25;
const ODDITIES = {
  oversized: "its updates are far larger than the others'",
  reversed: "its updates undo training",
  contrary: "its labels contradict the shared model",
};
const CELLS = [["name"], ["state"], ["profile"], ["number", "score"], ["number", "updates"], ["number", "seen"], ["error"]];
const [body, search, filter, shown, previous, next] = ["devices", "search", "filter", "shown", "previous", "next"].map(
  (id) => document.getElementById(id),
);
const collator = new Intl.Collator("en", { numeric: true });
let devices = [], groups = new Map(), now = 0, page = 0, order = { field: "name", sign: 1 };

function profileOf({ profile, work }) {
  const { machine, cores, memory_gb: memory, accelerator } = profile;
  const parts = [machine, cores && `${cores} cores`, memory && `${memory} GB`, accelerator !== "cpu" && accelerator];
  return [...parts, work < 1 && `slow, given ${Math.round(work * 100)}% of the work`].filter(Boolean).join(" · ");
}

const markOf = ({ stands_out }) => (stands_out ? `Stands out: ${ODDITIES[stands_out]}. ` : "");

function compare(a, b) {
  const [x, y] = [a[order.field], b[order.field]];
  if (x === null || y === null) return (x === null) - (y === null);
  return order.sign * (typeof x === "number" ? x - y : collator.compare(x, y));
}

function newRow() {
  const row = body.insertRow();
  for (const [name, label] of CELLS) {
    const cell = row.insertCell();
    cell.className = name;
    if (label) cell.dataset.label = label;
  }
  const revoke = row.insertCell().appendChild(document.createElement("button"));
  revoke.textContent = "Revoke";
  revoke.dataset.opens = "revoke";
  return row;
}

// Rows are refilled rather than rebuilt, so that a refresh takes away no click, focus or selection.
function fill(row, device) {
  const seen = device.last_seen === null ? "" : `${duration(now - device.last_seen)} ago`;
  const error = device.error ? `${device.error} (${duration(now - device.error_at)} ago)` : "";
  const texts = [device.name, device.state, profileOf(device), percent(device.score), count(device.updates), seen, markOf(device) + error];
  texts.forEach((text, at) => {
    if (row.cells[at].textContent !== text) row.cells[at].textContent = text;
  });
  row.dataset.state = device.state;
  row.classList.toggle("marked", Boolean(device.stands_out));
  const revoke = row.querySelector("button");
  revoke.dataset.name = device.name;
  revoke.hidden = device.state === "revoked";
}

function render() {
  const words = search.value.toLowerCase().split(/\s+/);
  const matches = (groups.get(filter.value) ?? devices).filter((device) => {
    const text = `${device.name} ${device.state} ${profileOf(device)} ${markOf(device)} ${device.error ?? ""}`.toLowerCase();
    return words.every((word) => text.includes(word));
  });
  page = Math.max(0, Math.min(page, Math.ceil(matches.length / PAGE) - 1));
  const first = page * PAGE, visible = matches.sort(compare).slice(first, first + PAGE);
  while (body.rows.length > visible.length) body.deleteRow(-1);
  visible.forEach((device, at) => fill(body.rows[at] ?? newRow(), device));
  const none = devices.length ? "No device matches." : "No device is invited yet.";
  shown.textContent = visible.length ? `${count(first + 1)}–${count(first + visible.length)} of ${count(matches.length)}` : none;
  previous.disabled = page === 0;
  next.disabled = first + PAGE >= matches.length;
}

export function showDevices(all, waitingFor, serverTime) {
  [devices, now] = [all, serverTime];
  const awaited = new Set(waitingFor);
  groups = new Map([["all", all], ["awaited", all.filter(({ name }) => awaited.has(name))], ["with errors", all.filter(({ error }) => error)]]);
  groups.set("standing out", all.filter(markOf));
  for (const device of all) (groups.get(device.state) ?? groups.set(device.state, []).get(device.state)).push(device);
  for (const option of filter.options) if (!groups.has(option.value)) groups.set(option.value, []);
  for (const [name, members] of groups) {
    const option = [...filter.options].find(({ value }) => value === name) ?? filter.appendChild(new Option("", name));
    option.text = `${name} (${count(members.length)})`;
  }
  render();
}

function turnTo(number) {
  page = number;
  render();
}

search.oninput = filter.onchange = () => turnTo(0);
previous.onclick = () => turnTo(page - 1);
next.onclick = () => turnTo(page + 1);
for (const button of document.querySelectorAll("[data-sorts]")) {
  button.onclick = () => {
    order = { field: button.dataset.sorts, sign: order.field === button.dataset.sorts ? -order.sign : 1 };
    document.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
    button.parentElement.setAttribute("aria-sort", order.sign > 0 ? "ascending" : "descending");
    turnTo(0);
  };
}
