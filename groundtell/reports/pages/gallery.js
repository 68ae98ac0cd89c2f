// The gallery: a word lights up its regions in every panel.

function light(button) {
  for (const part of button.closest(".scene").querySelectorAll("[data-word]")) {
    const lit = part.dataset.word === button.dataset.word;
    part.classList.toggle("lit", lit);
    if (part.matches("button")) part.setAttribute("aria-pressed", lit);
  }
}

for (const scene of document.querySelectorAll(".scene")) {
  for (const button of scene.querySelectorAll("button")) button.onclick = () => light(button);
  const first = scene.querySelector("button.groundable") || scene.querySelector("button");
  if (first) light(first);
}
