"use strict";
const SCALES = { M: 1e6, B: 1e9, T: 1e12 };
const words = new Intl.Collator("en", { numeric: true });

function figureIn(text) {
  const found = /^[$>]?([+-]?\d[\d,]*\.?\d*)([MBT]?)/.exec(text);
  return found ? Number(found[1].replaceAll(",", "")) * (SCALES[found[2]] ?? 1) : null;
}

// What is undefined goes last, in either direction.
function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  const isText = heading.matches(".label, .prose");
  for (const each of heading.parentNode.cells) each.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const rows = [...body.rows].map((row) => {
    const text = row.cells[heading.cellIndex].textContent.trim();
    return { row, key: isText ? text : figureIn(text) };
  });
  rows.sort((a, b) => {
    if (a.key === null || b.key === null) return (a.key === null) - (b.key === null);
    return sign * (isText ? words.compare(a.key, b.key) : a.key - b.key);
  });
  body.replaceChildren(...rows.map((each) => each.row));
}

function filterRuns(form) {
  const wanted = form.elements.words.value.toLowerCase().split(/\s+/);
  let shown = 0, all = 0;
  for (const group of document.querySelectorAll("#registry section")) {
    const shared = [...group.querySelectorAll("h3, p.faint")].map((each) => each.textContent).join(" ");
    const before = shown;
    for (const row of group.querySelectorAll("tbody tr")) {
      const text = [shared, ...[...row.cells].map((cell) => cell.textContent)].join(" ").toLowerCase();
      const efficient = row.matches(".good") || !form.elements.frontier.checked;
      row.hidden = !(efficient && wanted.every((word) => text.includes(word)));
      shown += !row.hidden;
      all += 1;
    }
    group.hidden = shown === before;
  }
  form.elements.shown.value = `${shown} of ${all} shown`;
}

document.addEventListener("click", ({ target }) => target.matches("th") && sortBy(target));
document.addEventListener("keydown", ({ target, key }) => key === "Enter" && target.matches("th") && sortBy(target));
const filter = document.getElementById("filter");
if (filter) {
  filter.hidden = false;
  filter.addEventListener("input", () => filterRuns(filter));
  filter.addEventListener("submit", (event) => event.preventDefault());
}
