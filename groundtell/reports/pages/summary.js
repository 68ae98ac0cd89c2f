// The summary's tables and gallery.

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

// A word lights up its regions in every panel that shows its sentence.
function light(button) {
  const { sentence, word } = button.dataset;
  for (const part of button.closest(".scene").querySelectorAll(`[data-sentence=${sentence}]`)) {
    part.classList.toggle("lit", part.dataset.word === word);
    if (part.matches("button")) part.ariaPressed = part === button;
  }
}

for (const sentence of document.querySelectorAll(".scene .sentence")) {
  for (const button of sentence.children) button.onclick = () => light(button);
  const first = sentence.querySelector(".groundable") ?? sentence.firstElementChild;
  if (first) light(first);
}
