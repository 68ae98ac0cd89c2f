// The explorer's data, and which images a view shows. explorer.py describes the blocks.

const about = block("about");
const HIT = about.outcomes.findIndex(([key]) => key === "hit");

const pictures = new Map(block("pictures").map(([id, size, url]) => [id, { size, url }]));
const images = block("images")
  .map(([id, size, references, phrases, truth]) => ({ id, size, references, phrases, truth }))
  .sort((a, b) => pictures.has(b.id) - pictures.has(a.id));
const classOf = (phrase) => phrase[3];

// A row's blocks are parsed when it is first looked at.
class Row {
  #captions;
  #best;
  #answers;

  constructor({ label, seed, judged, hasF1 }, number) {
    Object.assign(this, { label, seed, judged, hasF1, number });
  }

  caption(image) {
    this.#captions ??= new Map(
      block(`captions-${this.number}`).map(([id, text, mentions, flags, scores]) => [
        id,
        { text, mentions, flags, scores },
      ]),
    );
    return this.#captions.get(image.id);
  }

  // Its caption's mentions with the best boxes that it has, where those are not the scored ones.
  best(image) {
    this.#best ??= new Map(block(`best-${this.number}`));
    return this.#best.get(image.id);
  }

  get hasBest() {
    return document.getElementById(`best-${this.number}`).textContent !== "[]";
  }

  // For each of the image's phrases: its outcome's number, its IoU and its box.
  answers(image) {
    this.#answers ??= new Map(block(`answers-${this.number}`));
    return this.#answers.get(image.id);
  }
}
const rows = about.rows.map((row, number) => new Row(row, number));

const WORD = /[\p{L}\p{M}\p{N}]+/gu;
const APART = "[^\\p{L}\\p{M}\\p{N}]";
const wordsOf = (text) => text.toLowerCase().match(WORD) ?? [];

// Matches these whole words in any case, whatever stands between them.
function wordPattern(text) {
  const words = wordsOf(text);
  if (!words.length) return null;
  return new RegExp(`(?<=^|${APART})${words.join(`${APART}+`)}(?=$|${APART})`, "iu");
}

// What images can be sorted by. A value is undefined where a row has none.
const measures = new Map(
  about.scores.map(([name, label], place) => [
    name,
    { label, digits: 1, of: (row, image) => row.caption(image)?.scores[place] ?? undefined },
  ]),
);
if (rows.some((row) => row.judged)) {
  const meanIou = (row, image) => {
    const answers = row.answers(image);
    return answers && answers.reduce((sum, [, iou]) => sum + iou, 0) / answers.length;
  };
  measures.set("iou", { label: "Mean phrase IoU", digits: 2, of: meanIou });
}
measures.set("length", {
  label: "Words",
  digits: 0,
  of: (row, image) => row.caption(image) && wordsOf(row.caption(image).text).length,
});

const DIFFERENCE = "difference:";

function sortValue(view, image) {
  const measure = measures.get(view.sort.replace(DIFFERENCE, ""));
  const value = measure.of(view.row, image);
  return view.sort.startsWith(DIFFERENCE) ? value - measure.of(view.other, image) : value;
}

const asksForPhrases = (view) => view.class || view.miss || (view.differ && view.differ !== "captions");

// A row that the view asks for hits or misses, though it has no boxes for phrases.
function unjudgedRow(view) {
  const compares = view.differ && view.differ !== "captions";
  return [(view.miss || compares) && view.row, compares && view.other].find((row) => row && !row.judged);
}

// The places of the image's phrases that each fit all of the view's filters.
function fittingPhrases(view, image) {
  const ours = view.row.answers(image);
  const theirs = view.differ ? view.other.answers(image) : undefined;
  const fits = (at) => {
    if (view.class && classOf(image.phrases[at]) !== view.class) return false;
    const outcome = ours?.[at][0];
    if (view.miss) {
      if (!ours) return false;
      if (view.miss === "miss" ? outcome === HIT : about.outcomes[outcome][0] !== view.miss) return false;
    }
    if (!view.differ || view.differ === "captions") return true;
    if (!ours || !theirs || (outcome === HIT) === (theirs[at][0] === HIT)) return false;
    return view.differ === "boxes" || (view.differ === "row") === (outcome === HIT);
  };
  return [...image.phrases.keys()].filter(fits);
}

function wordFilter(view) {
  const pattern = wordPattern(view.word);
  const has = (text) => (pattern ? pattern.test(text) : text.includes(view.word.trim()));
  const said = (image) => has(view.row.caption(image)?.text ?? "");
  const referred = (image) => image.references.some(has);
  if (view.among === "references") return referred;
  if (view.among === "missing") return (image) => !said(image) && referred(image);
  if (view.among === "extra") return (image) => said(image) && !referred(image);
  return said;
}

function captionsDiffer(view, image) {
  const [ours, theirs] = [view.row.caption(image), view.other.caption(image)];
  return ours && theirs && String(wordsOf(ours.text)) !== String(wordsOf(theirs.text));
}

// In the view's order. An image without the value to sort by comes last.
function selected(view) {
  const id = view.image.trim();
  const filters = [
    id && (images.some((image) => image.id === id) ? (image) => image.id === id : (image) => image.id.includes(id)),
    view.picture && ((image) => pictures.has(image.id)),
    view.caption && ((image) => view.row.caption(image)?.flags.includes(view.caption)),
    view.word.trim() && wordFilter(view),
    view.differ === "captions" && ((image) => captionsDiffer(view, image)),
    asksForPhrases(view) && ((image) => fittingPhrases(view, image).length),
  ].filter(Boolean);
  const matches = images.filter((image) => filters.every((fits) => fits(image)));
  if (!view.sort) return matches;
  const sign = view.order ? -1 : 1;
  const keyed = matches.map((image) => [sign * sortValue(view, image), image]);
  const known = keyed.filter(([key]) => !Number.isNaN(key)).sort(([a], [b]) => a - b);
  return [...known, ...keyed.filter(([key]) => Number.isNaN(key))].map(([, image]) => image);
}
