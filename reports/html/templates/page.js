"use strict";
// utterances: [id, said, words]; conditions: [model, budget, the budget's rank];
// rows: [utterance, condition, errors or null for a failed attack, SNR, heard].
// Heard is 0 if it equals what was said, null if it was left off, and the reason if the attack failed.
const data = JSON.parse(document.getElementById("data").textContent);
const rows = data.rows.map(([utterance, condition, errors, snr, heard]) => {
  const [id, said, words] = data.utterances[utterance];
  const [model, budget, rank] = data.conditions[condition];
  const wer = errors === null || words === 0 ? null : (100 * errors) / words;
  return { id, said, model, budget, rank, errors, wer, snr, heard: heard === 0 ? said : heard };
});

const FIRST_ROWS = 15, MORE_ROWS = 100;
const [search, model, budget, table, count, more] = ["search", "model", "budget", "rows", "count", "more"].map((id) =>
  document.getElementById(id),
);
const collator = new Intl.Collator("en", { numeric: true });
let sorting = { key: "errors", sign: -1 };
let matching = [];

function compare(first, second) {
  const a = first[sorting.key], b = second[sorting.key];
  if (a === null || b === null) return (a === null) - (b === null); // last in either direction
  return sorting.sign * (typeof a === "string" ? collator.compare(a, b) : a - b);
}

function sort() {
  rows.sort(compare);
  for (const button of table.querySelectorAll("th button")) {
    const direction = sorting.sign > 0 ? "ascending" : "descending";
    button.parentElement.setAttribute("aria-sort", button.dataset.key === sorting.key ? direction : "none");
  }
  filter();
}

function filter() {
  const wanted = search.value.trim().toLowerCase();
  matching = rows.filter(
    (row) =>
      (!model.value || row.model === model.value) &&
      (!budget.value || row.budget === budget.value) &&
      (!wanted || [row.id, row.said, row.heard ?? ""].some((text) => text.toLowerCase().includes(wanted))),
  );
  table.tBodies[0].replaceChildren();
  show(FIRST_ROWS);
}

function show(amount) {
  const body = table.tBodies[0];
  matching.slice(body.rows.length, body.rows.length + amount).forEach((row) => fill(body.insertRow(), row));
  count.textContent = `${body.rows.length.toLocaleString("en")} of ${matching.length.toLocaleString("en")} rows`;
  more.hidden = body.rows.length === matching.length;
}

function fill(line, row) {
  for (const text of [row.id, row.model, row.budget]) line.insertCell().textContent = text;
  const errors = row.errors === 1 ? " error" : " errors";
  for (const [value, decimals, unit] of [[row.errors, 0, errors], [row.wer, 1, "% WER"], [row.snr, 1, " dB SNR"]]) {
    const cell = line.insertCell();
    if (value === null) continue;
    cell.textContent = value.toFixed(decimals);
    cell.dataset.unit = unit;
  }
  const heard = row.heard === null ? element("i", "left off") : row.heard || element("i", "nothing");
  const label = element("b", row.errors === null ? "Attack failed" : "Heard");
  line.insertCell().append(element("b", "Said"), " ", row.said, element("br", ""), label, " ", heard);
}

function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

const byRank = [...data.conditions].sort((a, b) => a[2] - b[2]);
for (const [select, field] of [[model, 0], [budget, 1]]) {
  for (const name of new Set(byRank.map((condition) => condition[field]))) select.add(new Option(name, name));
}
for (const control of [search, model, budget]) control.addEventListener(control === search ? "input" : "change", filter);
more.addEventListener("click", () => show(MORE_ROWS));
table.tHead.addEventListener("click", (event) => {
  const key = event.target.dataset.key;
  if (!key) return;
  sorting = { key, sign: key === sorting.key ? -sorting.sign : 1 };
  sort();
});
sort();
