"use strict";
const collator = new Intl.Collator(undefined, { numeric: true });

function compareCells(a, b) {
  return "value" in a.dataset && "value" in b.dataset
    ? a.dataset.value - b.dataset.value
    : collator.compare(a.textContent, b.textContent);
}

for (const block of document.querySelectorAll(".table")) {
  const body = block.querySelector("tbody");
  const filterInput = block.querySelector("input");
  const toggle = block.querySelector(".more");

  function updateRows() {
    if (!toggle) return;
    const query = filterInput.value.trim().toLowerCase();
    const limit = block.classList.contains("open") ? Infinity : Number(block.dataset.visibleRows);
    let matchCount = 0;
    for (const row of body.rows) {
      const isMatch = [...row.cells].some((cell) => cell.textContent.toLowerCase().includes(query));
      row.hidden = !isMatch || ++matchCount > limit;
    }
    toggle.hidden = matchCount <= block.dataset.visibleRows;
    toggle.textContent = matchCount > limit ? `Show all ${matchCount.toLocaleString("en")} rows` : "Show fewer";
  }

  for (const header of block.querySelectorAll("th")) {
    header.addEventListener("click", () => {
      const sign = header.ariaSort === "ascending" ? -1 : 1;
      for (const other of header.parentNode.cells) other.ariaSort = null;
      header.ariaSort = sign > 0 ? "ascending" : "descending";
      const getCell = (row) => row.cells[header.cellIndex];
      const isMissing = (row) => getCell(row).textContent === "\u2013";
      body.append(...[...body.rows].sort((a, b) => isMissing(a) - isMissing(b) || sign * compareCells(getCell(a), getCell(b))));
      updateRows();
    });
  }
  filterInput?.addEventListener("input", updateRows);
  toggle?.addEventListener("click", () => {
    block.classList.toggle("open");
    updateRows();
  });
  updateRows();
}

const dialog = document.querySelector("dialog");
dialog.addEventListener("click", () => dialog.close());
for (const image of document.querySelectorAll(".gallery img, td.cells img")) {
  image.addEventListener("click", () => {
    dialog.firstChild.src = image.src;
    dialog.lastChild.textContent = image.alt;
    dialog.showModal();
  });
}

const tooltip = document.getElementById("tooltip");

function showTooltip(event, text) {
  tooltip.textContent = text;
  tooltip.hidden = false;
  tooltip.style.left = `${Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 20)}px`;
  tooltip.style.top = `${Math.min(event.clientY + 14, innerHeight - tooltip.offsetHeight - 4)}px`;
}

for (const data of document.querySelectorAll("figure > script")) {
  const points = JSON.parse(data.textContent);
  const image = data.parentNode.querySelector("img");
  image.addEventListener("pointerleave", () => { tooltip.hidden = true; });
  image.addEventListener("pointermove", (event) => {
    const getDistance = ([x, y]) => Math.hypot(x * image.width - event.offsetX, y * image.height - event.offsetY);
    const nearest = points.reduce((best, point) => (getDistance(point) < getDistance(best) ? point : best));
    tooltip.hidden = true;
    if (getDistance(nearest) < 12) showTooltip(event, nearest[2]);
  });
}

for (const block of document.querySelectorAll(".plates")) {
  const plates = JSON.parse(block.querySelector("script").textContent);
  const tabs = block.querySelectorAll(".tabs button");
  const layers = block.querySelectorAll(".layer");
  for (const tab of tabs) {
    tab.addEventListener("click", () => tabs.forEach((other, index) => {
      other.ariaPressed = other === tab;
      layers[index].hidden = other !== tab;
    }));
  }
  block.addEventListener("pointerleave", () => { tooltip.hidden = true; });
  block.addEventListener("pointermove", (event) => {
    const map = event.target.closest("svg[data-plate]");
    tooltip.hidden = true;
    if (!map) return;
    const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(map.getScreenCTM().inverse());
    const row = Math.round(point.y) - 1;
    const letters = row < 26 ? [65 + row] : [64 + Math.floor(row / 26), 65 + row % 26];
    const well = String.fromCharCode(...letters) + String(Math.round(point.x)).padStart(2, "0");
    const index = plates.wells[map.dataset.plate].split(" ").indexOf(well);
    if (index < 0) return;
    const label = plates.labels[map.dataset.plate][index] ?? "";
    showTooltip(event, `${well}: ${map.dataset.values.split("\t")[index]}\n${label}`);
  });
}
