// The gallery: a word lights up its regions in every panel that shows its sentence.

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
