// Draws a picture with boxes, and a caption in their colours. Text only ever becomes a text node.

const [LABEL_HEIGHT, TALLEST_FRAME] = [15, 360]; // in pixels
const block = (name) => JSON.parse(document.getElementById(name).textContent);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

const clamp = (value, most) => Math.max(0, Math.min(value, most));
const boxesOf = (flat) => Array.from({ length: flat.length / 4 }, (_, at) => flat.slice(4 * at, 4 * at + 4));
const percent = (part, whole) => `${(100 * clamp(part, whole)) / whole}%`;
// For an image whose size is not known.
const extentOf = (flat) => [2, 3].map((side) => Math.max(1, ...boxesOf(flat).map((box) => box[side])) + 1);

// Each label takes the free place nearest to its box's corner, as in drawing.place_labels.
function placeLabels(frame, { width, height }) {
  const labels = [...frame.querySelectorAll(".label")];
  const [lengths, taken] = [labels.map((label) => label.getBoundingClientRect().width), []];
  labels.forEach((label, at) => {
    const [x, y, length] = [label.corner[0] * width, label.corner[1] * height - LABEL_HEIGHT, lengths[at]];
    const lefts = [x, ...taken.flatMap(({ left, right }) => [left - length, right])];
    const tops = [y, ...taken.flatMap(({ top }) => [top - LABEL_HEIGHT, top + LABEL_HEIGHT])];
    const covers = ([left, top], other) =>
      Math.min(other.right - left, left + length - other.left, LABEL_HEIGHT - Math.abs(top - other.top)) > 0.01;
    const distance = ([left, top]) => Math.abs(left - x) + Math.abs(top - y);
    const [place] = lefts
      .flatMap((left) => tops.map((top) => [clamp(left, width - length), clamp(top, height - LABEL_HEIGHT)]))
      .filter((spot) => height >= LABEL_HEIGHT && !taken.some((other) => covers(spot, other)))
      .sort((a, b) => distance(a) - distance(b));
    label.style.visibility = place ? "" : "hidden";
    if (!place) return;
    const [left, top] = place;
    Object.assign(label.style, { left: `${left}px`, top: `${top}px` });
    taken.push({ left, top, right: left + length });
  });
}

const resized = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    if (target.isConnected) placeLabels(target, contentRect);
    else resized.unobserve(target);
  }
});

// An outline has `boxes`, and a `colour` and perhaps a `label`, or else it is the ground truth.
function frame(name, url, [width, height], outlines) {
  if (!url && !outlines.some((outline) => outline.boxes.length)) return "";
  const [made, drawn, labels] = [element("div", "frame"), [], []];
  Object.assign(made.style, { aspectRatio: width / height, maxWidth: `${(TALLEST_FRAME * width) / height}px` });
  if (url) made.append(Object.assign(new Image(), { src: url, alt: `Image ${name}`, loading: "lazy" }));
  for (const { boxes, colour, label } of outlines) {
    for (const [x1, y1, x2, y2] of boxesOf(boxes)) {
      const box = element("div", colour ? "box" : "box truth");
      const [left, top] = [percent(x1, width), percent(y1, height)];
      const [right, bottom] = [percent(width - x2, width), percent(height - y2, height)];
      Object.assign(box.style, { left, top, right, bottom, color: colour ?? "" });
      made.append(box);
      if (!label) continue;
      // The outlines of words that share a box lie inside each other.
      const corners = String([x1, y1, x2, y2]);
      box.style.margin = `${3 * drawn.filter((other) => other === corners).length}px`;
      drawn.push(corners);
      labels.push(Object.assign(element("span", "label", label), { corner: [x1 / width, y1 / height] }));
      labels.at(-1).style.background = colour;
    }
  }
  made.append(...labels);
  resized.observe(made);
  return made;
}

// The caption with each mention in its colour, and their outlines. Panels that share `colours`
// colour a word alike, as with drawing.Palette.
function boxedCaption(text, mentions, colours) {
  const [parts, outlines, characters] = [[], new Map(), [...text]];
  const slice = (start, stop) => characters.slice(start, stop).join("");
  let done = 0;
  for (const [start, stop, word, number, boxes] of mentions) {
    // A phrase inside one that is shown already stands again after it, in brackets.
    const words = start < done ? ` [${slice(start, stop)}]` : slice(start, stop);
    const part = element(boxes.length ? "b" : "s", "", words, number ? element("sub", "", number) : "");
    parts.push(slice(done, start), part);
    done = Math.max(done, stop);
    if (!boxes.length) {
      part.title = "No box was found for these words";
      continue;
    }
    const [key, label] = [`${word} ${number || 1}`, number ? `${word} ${number}` : word];
    if (!colours.has(key)) colours.set(key, COLOURS[colours.size % COLOURS.length]);
    const isFree = (colour) => ![...outlines.values()].some((outline) => outline.colour === colour);
    const colour = outlines.get(label)?.colour ?? [colours.get(key), ...COLOURS].find(isFree) ?? colours.get(key);
    part.style.color = colour;
    outlines.set(label, { boxes, colour, label });
  }
  return { parts: [...parts, slice(done)], outlines: [...outlines.values()] };
}
