
// Adds sorting, filtering, copying and arrow keys. The page shows all its content without this.
"use strict";
const FILTER_FROM_ROWS = 6;
const SIZES = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const UNITS = { K: 1e3, M: 1e6, B: 1e9, T: 1e12, Q: 1e15, "%": 0.01 };
SIZES.forEach((unit, power) => { UNITS[` ${unit}`] = 1024 ** power; });
const collator = new Intl.Collator("en", { numeric: true });
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const withoutCommas = (text) => text.replace(/(?<=\d),(?=\d{3})/g, "");

// A cell's value, or null. One that states none has its text read: "95.62 MiB", "1,024", "1e-05".
function amount(cell) {
  const text = cell.dataset.v ?? withoutCommas(cell.textContent);
  if (/^-?nan$/i.test(text)) return NaN;
  if (/^-?inf$/i.test(text)) return text.startsWith("-") ? -Infinity : Infinity;
  const parts = /(-?\d+\.?\d*(?:e[-+]?\d+)?)( .iB|[KMBTQ%])?/.exec(text);
  return parts && Number(parts[1]) * (UNITS[parts[2]] ?? 1);
}

function sortBy(table, title) {
  const numeric = title.classList.contains("number");
  const [first, second] = numeric ? ["descending", "ascending"] : ["ascending", "descending"];
  const order = title.getAttribute("aria-sort") === first ? second : first;
  const sign = order === "ascending" ? 1 : -1;
  for (const other of table.tHead.rows[0].cells) other.removeAttribute("aria-sort");
  title.setAttribute("aria-sort", order);
  if (table.caption) table.caption.textContent = `Order: by ${title.textContent}, ${order}`;

  const body = table.tBodies[0];
  const keyed = [...body.rows].map((row) => {
    const cell = row.cells[title.cellIndex];
    return { row, key: numeric ? amount(cell) : cell.textContent || null };
  });
  const compare = numeric ? (a, b) => (a > b) - (a < b) : collator.compare;
  // In either order NaN comes first, as the worst that a reader can find, and no value last.
  const rank = ({ key }) => (key === null) - Number.isNaN(key);
  keyed.sort((a, b) => rank(a) - rank(b) || sign * compare(a.key, b.key));
  body.replaceChildren();
  for (const { row } of keyed) body.append(row);
  // The header sticks, so from mid-table any row would look like the first.
  if (table.getBoundingClientRect().top < 0) table.scrollIntoView();
}

function addSorting(table) {
  for (const title of table.tHead.rows[0].cells) {
    if (!title.textContent) continue;
    const button = make("button", { title: `Sort by ${title.textContent}` });
    button.append(...title.childNodes);
    title.append(button);
    title.addEventListener("click", () => sortBy(table, title));
  }
}

// `*` is any text within a cell, and a number matches only whole: "blk.3" is not in "blk.30".
function pattern(term) {
  const pieces = term.split(/\*+/).map((piece) => piece.replace(/[^\w\s]/g, "\\$&"));
  const before = /^\d/.test(term) ? "(?<!\\d)" : "";
  return new RegExp(before + pieces.join(".*") + (/\d$/.test(term) ? "(?!\\d)" : ""));
}

// A number belongs to the word before it, as in "block 3", if any cell has the two together.
function patterns(query, texts) {
  const terms = [];
  for (const word of withoutCommas(query).toLowerCase().split(/\s+/).filter(Boolean)) {
    const phrase = terms.length && /^\d/.test(word) && `${terms.at(-1)} ${word}`;
    const together = phrase && pattern(phrase);
    if (together && texts.some((text) => together.test(text))) terms[terms.length - 1] = phrase;
    else terms.push(word);
  }
  return terms.map(pattern);
}

function byteSize(count) {
  const power = SIZES.findLastIndex((_, n) => !n || count >= 1024 ** n);
  return `${(count / 1024 ** power).toFixed(power ? 2 : 0)} ${SIZES[power]}`;
}

function totals(table, rows) {
  return [...table.querySelectorAll("th[data-total]")].map((title) => {
    const sum = rows.reduce((sum, row) => sum + amount(row.cells[title.cellIndex]), 0);
    const text = title.dataset.total === "bytes" ? byteSize(sum) : sum.toLocaleString("en");
    return `${title.textContent} ${text}`;
  });
}

// Only `dump` has a column for a tensor's group, so "Block 3" is read from "blk.3" in its name.
const STACKS = { enc: "encoder ", dec: "decoder ", v: "vision ", a: "audio " };
function withBlocks(text) {
  const blocks = text.matchAll(/(?:\b(\w+)\.)?\bblk\.(\d+)/g);
  return [text, ...[...blocks].map(([, stack, n]) => `${STACKS[stack] ?? ""}block ${n}`)].join("\n");
}

function addFilter(table) {
  const rows = [...table.tBodies[0].rows];
  const textOf = (row) => [...row.cells].map((cell) => cell.textContent).join("\n");
  let texts;
  const input = make("input", {
    type: "search", placeholder: "Filter rows; * is any text", ariaLabel: "Filter rows",
  });
  const count = make("output");
  const report = (kept) => {
    const share = `${kept.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")} rows`;
    count.value = [share, ...totals(table, kept)].join(" \u00b7 ");
  };
  const apply = () => {
    texts ??= rows.map((row) => withBlocks(withoutCommas(textOf(row)).toLowerCase()));
    const wanted = patterns(input.value, texts);
    rows.forEach((row, n) => { row.hidden = !wanted.every((one) => one.test(texts[n])); });
    report(rows.filter((row) => !row.hidden));
  };
  input.addEventListener("input", apply);
  // A link must land even on a row that is filtered out.
  document.addEventListener("click", (event) => {
    const id = event.target.closest("a")?.hash.slice(1);
    const target = id && document.getElementById(id);
    if (target?.hidden && table.contains(target)) {
      input.value = "";
      apply();
    }
  });
  const bar = make("div", { className: "filter" });
  bar.append(input, count);
  table.parentElement.before(bar);
  report(rows);
}

// The cell that a key leads to, if there is one. Up and down go on into the next panel.
function neighbour(map, cell, key) {
  const cellsOf = (row) => [...row.querySelectorAll("a.cell")];
  const row = cell.closest("tr");
  if (key === "ArrowUp" || key === "ArrowDown") {
    const rows = [...map.querySelectorAll("tbody tr")];
    const next = rows[rows.indexOf(row) + (key === "ArrowUp" ? -1 : 1)] ?? row;
    const away = (other) => Math.abs(other.parentElement.cellIndex - cell.parentElement.cellIndex);
    return cellsOf(next).reduce((best, other) => (away(other) < away(best) ? other : best));
  }
  const cells = cellsOf(row);
  const at = cells.indexOf(cell);
  const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: cells.length - 1 }[key];
  return to === undefined ? null : cells[to] ?? cell;
}

// Scrolls a cell clear of the pinned labels and of its own details.
function reveal(cell) {
  const labels = cell.closest("tr").cells[0].offsetWidth;
  const details = parseFloat(getComputedStyle(cell, "::after").height) || 0;
  cell.closest(".scroll").style.scrollPaddingLeft = `${labels + 2}px`;
  cell.style.scrollMarginBottom = `${Math.max(0, details - 50)}px`;
  cell.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function addArrowKeys(map) {
  const boxes = [...map.querySelectorAll(".scroll")];
  for (const one of [...boxes, ...map.querySelectorAll("a.cell")]) one.tabIndex = -1;
  let stop = map.querySelector("a.cell");
  if (!stop) return;
  stop.tabIndex = 0;
  map.addEventListener("focusin", ({ target }) => {
    if (!target.matches("a.cell")) return;
    stop.tabIndex = -1;
    stop = target;
    stop.tabIndex = 0;
    // Under a pointer the cell must stay where it is, or the click would miss.
    if (target.matches(":focus-visible")) reveal(target);
  });
  map.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const next = neighbour(map, stop, event.key);
    if (!next) return;
    event.preventDefault();
    next.focus({ preventScroll: true });
    reveal(next);
  });
  const hint = make("figcaption");
  const explain = () => {
    const cut = boxes.some((box) => box.scrollWidth > box.clientWidth);
    const keys = matchMedia("(pointer: coarse)").matches ? "" : " Arrow keys move between cells.";
    hint.textContent = `Each cell links to its tensor's row.${keys}`
      + (cut ? " Scroll sideways for more layers \u2192" : "");
  };
  map.prepend(hint);
  addEventListener("resize", explain);
  addEventListener("load", explain);
}

function addCopying(pre) {
  const button = make("button", { className: "copy", textContent: "Copy", ariaLive: "polite" });
  button.addEventListener("click", async () => {
    const { exact } = pre.dataset;
    try {
      await navigator.clipboard.writeText(exact ? JSON.parse(exact) : pre.textContent);
      button.textContent = "Copied";
    } catch {
      // A page that is served over plain HTTP has no clipboard.
      getSelection().selectAllChildren(pre);
      button.textContent = "Selected: copy it with the keyboard";
    }
  });
  button.addEventListener("blur", () => { button.textContent = "Copy"; });
  pre.before(button);
}

// Going back returns the focus to the link that was followed, such as a cell of the map.
function keepFocusInHistory() {
  document.addEventListener("click", ({ target }) => {
    const link = target.closest("a[href^='#']");
    if (link) history.replaceState({ link: [...document.links].indexOf(link) }, "");
  });
  addEventListener("hashchange", () => {
    document.links[history.state?.link]?.focus({ preventScroll: true });
  });
}

keepFocusInHistory();
for (const table of document.querySelectorAll("table.data")) {
  const rows = table.tBodies[0].rows.length;
  if (rows > 1) addSorting(table);
  if (rows >= FILTER_FROM_ROWS) addFilter(table);
}
document.querySelectorAll(".map").forEach(addArrowKeys);
document.querySelectorAll("pre").forEach(addCopying);
