// Draws an image with its references and each row's answer. Text only ever becomes a text node.

const COLOURS = ["#d7191c", "#1a62c9", "#12813a", "#b35900", "#8b2fb8", "#00808c", "#c2187a", "#6b6b00"];
// In pixels. Tags are laid out for a narrow frame, and so have room in any.
const [TAG_HEIGHT, LETTER_WIDTH, NARROW_FRAME, TALLEST_FRAME] = [15, 7, 170, 320];

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

const boxesOf = (flat) => Array.from({ length: flat.length / 4 }, (_, at) => flat.slice(4 * at, 4 * at + 4));
const percent = (part, whole) => `${(100 * Math.min(Math.max(part, 0), whole)) / whole}%`;

// Failing a known size, the extent of the boxes.
function sizeOf(image, shown) {
  if (image.size || pictures.has(image.id)) return image.size ?? pictures.get(image.id).size;
  const boxes = [
    ...image.phrases.map((phrase) => phrase[4]),
    ...shown.flatMap((row) => (row.answers(image) ?? []).map((answer) => answer[2])),
    ...shown.flatMap((row) => (row.caption(image)?.boxed ?? []).map(([, flat]) => flat)),
  ].flatMap(boxesOf);
  return [2, 3].map((side) => Math.max(1, ...boxes.map((box) => box[side])) + 1);
}

// A word's tag above its first box, or further down where another tag stands there.
function tags(marks, [width, height]) {
  const [scale, taken] = [NARROW_FRAME / width, []];
  return marks.filter(({ tag, boxes }) => tag && boxes.length).map(({ boxes: [x, y], colour, tag }) => {
    const length = LETTER_WIDTH * (tag.length + 1);
    const left = Math.max(0, Math.min(x * scale, NARROW_FRAME - length));
    let [top, steps] = [Math.max(0, y * scale - TAG_HEIGHT), 0];
    const covers = (other) => left < other.right && other.left < left + length && Math.abs(top - other.top) < TAG_HEIGHT;
    for (; taken.some(covers); steps++) top += TAG_HEIGHT;
    taken.push({ left, right: left + length, top });
    const made = element("span", "tag", tag);
    made.style.left = `max(0px, min(${percent(x, width)}, 100% - ${length}px))`;
    made.style.top = `calc(max(${percent(y, height)} - ${TAG_HEIGHT}px, 0px) + ${steps * TAG_HEIGHT}px)`;
    made.style.background = colour;
    return made;
  });
}

// A mark has `boxes`, and a `colour` and perhaps a `tag`, or else it is the ground truth.
function frame(image, [width, height], marks) {
  const [made, drawn] = [element("div", "frame"), []];
  Object.assign(made.style, { aspectRatio: width / height, maxWidth: `${(TALLEST_FRAME * width) / height}px` });
  if (pictures.has(image.id)) {
    made.append(Object.assign(new Image(), { src: pictures.get(image.id).url, alt: `Image ${image.id}` }));
  } else if (!marks.some((mark) => mark.boxes.length)) return "";
  for (const { boxes, colour, tag } of marks) {
    for (const [x1, y1, x2, y2] of boxesOf(boxes)) {
      const box = element("div", colour ? "box" : "box truth");
      const [left, top] = [percent(x1, width), percent(y1, height)];
      const [right, bottom] = [percent(width - x2, width), percent(height - y2, height)];
      Object.assign(box.style, { left, top, right, bottom, color: colour ?? "" });
      // The outlines of words that share a box lie inside each other.
      const corners = String([x1, y1, x2, y2]);
      if (tag) box.style.margin = `${3 * drawn.filter((other) => other === corners).length}px`;
      drawn.push(corners);
      made.append(box);
    }
  }
  made.append(...tags(marks, [width, height]));
  return made;
}

// Where `words` first begin and end among a text's matched `tokens`, from the character `from` on.
function placeOf(words, tokens, from) {
  const fits = (at) => words.every((word, n) => tokens[at + n]?.[0].toLowerCase() === word);
  const first = words.length ? tokens.findIndex(({ index }, at) => index >= from && fits(at)) : -1;
  if (first < 0) return [];
  const last = tokens[first + words.length - 1];
  return [tokens[first].index, last.index + last[0].length];
}

// The caption with each boxed part in its colour, and the marks of those parts. A noun has one
// colour in all of an image's panels.
function boxedCaption({ text, boxed }, colours) {
  const [parts, marks, tokens] = [[], [], [...text.matchAll(WORD)]];
  let done = 0;
  for (const [words, boxes] of boxed) {
    const tag = wordsOf(words).at(-1) ?? words;
    if (boxes.length && !colours.has(tag)) colours.set(tag, COLOURS[colours.size % COLOURS.length]);
    marks.push({ boxes, colour: colours.get(tag), tag });
    const [start, stop] = placeOf(wordsOf(words), tokens, done);
    if (start === undefined) continue;
    const part = element(boxes.length ? "b" : "span", boxes.length ? "" : "unfound", text.slice(start, stop));
    if (boxes.length) part.style.color = colours.get(tag);
    else part.title = "No box was found for these words";
    parts.push(text.slice(done, start), part);
    done = stop;
  }
  return { parts: [...parts, text.slice(done)], marks };
}

function scoresLine(row, image, names = ["cider", "iou"]) {
  const values = names.filter((name) => measures.has(name)).map((name) => {
    const { label, digits, of } = measures.get(name);
    return of(row, image) === undefined ? "" : `${label}\u00a0${of(row, image).toFixed(digits)}`;
  });
  return element("div", "quiet", values.filter(Boolean).join(" · "));
}

// The row's own caption with its boxes, or with `place` its box for that phrase of a reference.
function panel(row, image, size, colours, place) {
  const caption = row.caption(image);
  const said = caption ? boxedCaption(caption, colours) : { parts: [], marks: [] };
  const lines = [element("p", "said", ...said.parts), scoresLine(row, image)];
  let marks = said.marks;
  if (place !== undefined) {
    const [outcome, iou, boxes] = row.answers(image)?.[place] ?? [];
    const colour = outcome === HIT ? "var(--hit)" : "var(--miss)";
    marks = [{ boxes: image.phrases[place][4] }, { boxes: boxes ?? [], colour }];
    const text = boxes ? `${about.outcomes[outcome][1]}, IoU ${iou.toFixed(2)}` : "not scored on phrases";
    const verdict = element("b", "verdict", text);
    verdict.style.color = boxes ? colour : "var(--quiet)";
    lines[0] = element("p", "said", verdict, element("br"), caption?.text ?? "");
  }
  const label = rows.length > 1 ? element("figcaption", "", row.label) : "";
  return element("figure", "", label, frame(image, size, marks), ...lines);
}

// Tokens as they follow other text. Punctuation gets no space before it.
const spaced = (tokens) => tokens.map((token) => (/^[.,;:!?]+$/.test(token) ? token : ` ${token}`)).join("");

function reference(image, number, row, choose) {
  const [tokens, answers, line] = [image.references[number].split(" "), row?.answers(image), element("li")];
  let done = 0;
  image.phrases.forEach(([own, start, stop], place) => {
    if (own !== number) return;
    // A phrase inside one that is shown already stands again after it, in brackets.
    const [words, nested] = [tokens.slice(start, stop).join(" "), start < done];
    const kind = answers ? (answers[place][0] === HIT ? "hit" : "miss") : "";
    const button = element("span", `phrase ${kind}`, nested ? `[${words}]` : words);
    Object.assign(button, { role: "button", tabIndex: 0, onclick: () => choose(place) });
    button.onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      choose(place);
    };
    button.dataset.place = place;
    line.append(spaced(tokens.slice(done, start)), " ", button);
    done = Math.max(done, stop);
  });
  line.append(spaced(tokens.slice(done)));
  return line;
}

function imageLink(image) {
  const href = `#explorer?${new URLSearchParams({ image: image.id })}`;
  return Object.assign(element("a", "", `Image ${image.id}`), { href });
}

// If there is a `row`, its hits colour the references' phrases. The phrase at `place` is chosen at first.
function card(image, shown, row, place, remark = "") {
  const [panels, size] = [element("div", "panels"), sizeOf(image, shown)];
  panels.style.setProperty("--panels", shown.length);
  const show = (chosen) => {
    place = chosen;
    const colours = new Map();
    panels.replaceChildren(...shown.map((own) => panel(own, image, size, colours, place)));
    for (const button of list.querySelectorAll(".phrase")) {
      button.ariaPressed = Number(button.dataset.place) === place;
    }
  };
  const choose = (chosen) => show(chosen === place ? undefined : chosen);
  const list = element("ul", "", ...image.references.map((_, number) => reference(image, number, row, choose)));
  const hasCaption = shown.some((own) => own.caption(image));
  show(place ?? (hasCaption || !image.phrases.length ? undefined : 0));
  const made = element("article", "card", element("div", "", imageLink(image), element("span", "quiet", remark), list), panels);
  made.dataset.image = image.id;
  return made;
}

// For the summary of a single row: its caption and boxes alone, or failing that its first phrase.
function snapshot(image, row) {
  const place = row.caption(image) || !image.phrases.length ? undefined : 0;
  const made = panel(row, image, sizeOf(image, [row]), new Map(), place);
  const cider = scoresLine(row, image, ["cider"]).textContent;
  made.lastChild.replaceChildren(imageLink(image), cider && ` · ${cider}`);
  return made;
}
