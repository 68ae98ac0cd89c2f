// A table that is wider than the page becomes a list of its lines, so that no number is cut.

const refitted = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    if (target.fitted === contentRect.width) continue;
    target.fitted = contentRect.width;
    const table = target.querySelector("table");
    requestAnimationFrame(() => {
      table.classList.remove("stacked");
      if (table.offsetWidth <= target.clientWidth) return;
      const [header, ...lines] = table.rows;
      for (const cell of lines.flatMap((line) => [...line.cells])) {
        cell.dataset.heading = header.cells[cell.cellIndex].textContent;
        cell.classList.toggle("blank", cell.cellIndex > 0 && /^–?$/.test(cell.textContent));
      }
      table.classList.add("stacked");
    });
  }
});
for (const holder of document.querySelectorAll(".table")) refitted.observe(holder);
