// An image's card: its references, and beside them a panel for each row.

const printed = (value, digits, plus = "") => {
  const size = Math.abs(value).toFixed(digits);
  return (value < 0 && Number(size) ? "−" : plus) + size;
};

function sizeOf(image, shown) {
  return (
    image.size ??
    pictures.get(image.id)?.size ??
    extentOf([
      ...image.truth.flatMap(([, box]) => box),
      ...shown.flatMap((row) => (row.answers(image) ?? []).flatMap((answer) => answer[2])),
      ...shown.flatMap((row) => (row.caption(image)?.mentions ?? []).flatMap((mention) => mention[4])),
    ])
  );
}

function scoresLine(row, image, name) {
  const measure = measures.get(name);
  const value = measure?.of(row, image);
  return value === undefined ? "" : `${measure.label}\u00a0${printed(value, measure.digits)}`;
}

// The row's own caption with its boxes, beside the ground truth of the classes that it names.
function captionView(row, image, colours, wantsBest) {
  const caption = row.caption(image);
  if (!caption) return { outlines: [], said: [element("span", "quiet", "It wrote no caption.")], scores: "" };
  const best = wantsBest && row.best(image);
  const mentions = best || caption.mentions;
  const { parts, outlines } = boxedCaption(caption.text, mentions, colours);
  const named = image.truth.filter(([name]) => mentions.some((mention) => mention[5] === name));
  const usual = row.hasF1 ? "boxes scored by F1" : "boxes not scored";
  const kind = !mentions.length ? "no boxes" : best ? "best boxes, not scored" : usual;
  return {
    outlines: [...outlines, ...named.map(([, boxes]) => ({ boxes }))],
    said: parts,
    scores: [scoresLine(row, image, "cider"), kind].filter(Boolean).join(" · "),
  };
}

// The row's box for a phrase of a reference, beside that phrase's ground truth.
function phraseView(row, image, place) {
  const truth = { boxes: image.phrases[place][4] };
  const answer = row.answers(image)?.[place];
  if (!answer) return { outlines: [truth], said: [element("span", "verdict quiet", "not scored on phrases")], scores: "" };
  const [outcome, iou, boxes] = answer;
  const colour = outcome === HIT ? "var(--hit)" : "var(--miss)";
  const verdict = element("b", "verdict", `${about.outcomes[outcome][1]}, IoU ${iou.toFixed(2)}`);
  verdict.style.color = colour;
  return { outlines: [{ boxes, colour }, truth], said: [verdict], scores: scoresLine(row, image, "iou") };
}

function panel(row, image, size, { outlines, said, scores }) {
  const seed = row.seed ? element("span", "quiet", ` ${row.seed}`) : "";
  const title = rows.length > 1 || seed ? element("figcaption", "", row.label, seed) : "";
  const picture = frame(image.id, pictures.get(image.id)?.url, size, outlines);
  return element("figure", "", title, picture, element("p", "said", ...said), element("div", "quiet", scores));
}

// Tokens as they follow other text. Punctuation gets no space before it.
const spaced = (tokens) => tokens.map((token) => (/^[.,;:!?]+$/.test(token) ? token : ` ${token}`)).join("");

function reference(image, number, row, choose) {
  const [tokens, answers, line] = [image.references[number].split(" "), row?.answers(image), element("li")];
  let done = 0;
  image.phrases.forEach(([caption, start, stop], place) => {
    if (caption !== number) return;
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

// An address has a `phrase=PLACE:ID` for each card in which one was chosen, or `:ID` for none.
const idOf = (choice) => choice.slice(choice.indexOf(":") + 1);

function withPhrase(query, image, place) {
  const changed = new URLSearchParams([...query].filter(([key, value]) => key !== "phrase" || idOf(value) !== image.id));
  changed.append("phrase", `${place ?? ""}:${image.id}`);
  return changed;
}

// The view of `query`, narrowed to this image.
function imageAddress(query, image, place) {
  const narrowed = new URLSearchParams([...query].filter(([key]) => !["page", "phrase", "image"].includes(key)));
  narrowed.set("image", image.id);
  return `#explorer?${place === undefined ? narrowed : withPhrase(narrowed, image, place)}`;
}

// `view` has the `shown` rows and the `query`, and perhaps the `row` whose hits colour the
// references' phrases. The phrase at `place` is chosen at first, and `onchoose` hears of others.
function card(image, view, { place, remark = "", onchoose } = {}) {
  const [panels, size, link] = [element("div", "panels"), sizeOf(image, view.shown), element("a", "", `Image ${image.id}`)];
  panels.style.setProperty("--panels", view.shown.length);
  const show = (chosen) => {
    place = chosen;
    const colours = new Map();
    const content = (row) => (place === undefined ? captionView(row, image, colours, view.boxes) : phraseView(row, image, place));
    panels.replaceChildren(...view.shown.map((row) => panel(row, image, size, content(row))));
    for (const button of list.querySelectorAll(".phrase")) button.ariaPressed = Number(button.dataset.place) === place;
    link.href = imageAddress(view.query, image, place);
  };
  const choose = (chosen) => {
    show(chosen === place ? undefined : chosen);
    onchoose?.(place);
  };
  const list = element("ul", "", ...image.references.map((_, number) => reference(image, number, view.row, choose)));
  show(place ?? (view.shown.some((row) => row.caption(image)) || !image.phrases.length ? undefined : 0));
  const made = element("article", "card", element("div", "", link, element("span", "quiet", remark), list), panels);
  made.dataset.image = image.id;
  return made;
}

// For the summary of a single row: its caption and boxes alone, or failing that its first phrase.
function snapshot(image, row) {
  const content = row.caption(image) || !image.phrases.length ? captionView(row, image, new Map()) : phraseView(row, image, 0);
  const made = panel(row, image, sizeOf(image, [row]), content);
  const link = Object.assign(element("a", "", `Image ${image.id}`), { href: imageAddress([], image) });
  made.lastChild.prepend(link, content.scores && " · ");
  return made;
}
