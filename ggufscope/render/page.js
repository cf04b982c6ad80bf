
// Adds sorting and filtering. The page shows all its content without this.
"use strict";
const FILTER_FROM_ROWS = 6;
const UNITS = {
  K: 1e3, M: 1e6, B: 1e9, T: 1e12, Q: 1e15, "%": 0.01,
  " KiB": 2 ** 10, " MiB": 2 ** 20, " GiB": 2 ** 30, " TiB": 2 ** 40, " PiB": 2 ** 50,
};
const collator = new Intl.Collator("en", { numeric: true });

// "95.62 MiB", "134.5M", "1,024" and "1e-05" all sort by size; a cell with no number sorts lowest.
function amount(text) {
  const parts = /(-?\d+\.?\d*(?:e[-+]?\d+)?)( .iB|[KMBTQ%])?/.exec(text.replaceAll(",", ""));
  return parts ? Number(parts[1]) * (UNITS[parts[2]] ?? 1) : -Number.MAX_VALUE;
}

function sortBy(table, title) {
  const numeric = title.classList.contains("number");
  const first = numeric ? "descending" : "ascending";
  const second = numeric ? "ascending" : "descending";
  const order = title.getAttribute("aria-sort") === first ? second : first;
  for (const other of table.tHead.rows[0].cells) other.removeAttribute("aria-sort");
  title.setAttribute("aria-sort", order);

  const body = table.tBodies[0];
  const keyed = [...body.rows].map((row) => {
    const text = row.cells[title.cellIndex].textContent;
    return { row, key: numeric ? amount(text) : text };
  });
  const compare = numeric ? (a, b) => a - b : collator.compare;
  keyed.sort((a, b) => compare(a.key, b.key) * (order === "ascending" ? 1 : -1));
  body.replaceChildren();
  for (const { row } of keyed) body.append(row);
}

function addSorting(table) {
  for (const title of table.tHead.rows[0].cells) {
    if (!title.textContent) continue;
    const button = document.createElement("button");
    button.append(...title.childNodes);
    title.append(button);
    title.addEventListener("click", () => sortBy(table, title));
  }
}

function addFilter(table) {
  const rows = [...table.tBodies[0].rows];
  const texts = rows.map((row) => [...row.cells].map((c) => c.textContent).join(" ").toLowerCase());
  const input = Object.assign(document.createElement("input"), {
    type: "search", placeholder: "Filter rows", ariaLabel: "Filter rows",
  });
  const count = document.createElement("output");
  const apply = () => {
    const words = input.value.toLowerCase().split(/\s+/);
    rows.forEach((row, n) => { row.hidden = !words.every((word) => texts[n].includes(word)); });
    count.value = `${rows.filter((row) => !row.hidden).length} of ${rows.length} rows`;
  };
  input.addEventListener("input", apply);
  // A link from the map must land even on a row that is filtered out.
  document.addEventListener("click", (event) => {
    const target = document.getElementById(event.target.closest("a")?.hash.slice(1));
    if (target?.hidden && table.contains(target)) {
      input.value = "";
      apply();
    }
  });
  const bar = Object.assign(document.createElement("div"), { className: "filter" });
  bar.append(input, count);
  table.parentElement.before(bar);
  apply();
}

for (const table of document.querySelectorAll("table.data")) {
  addSorting(table);
  if (table.tBodies[0].rows.length >= FILTER_FROM_ROWS) addFilter(table);
}
