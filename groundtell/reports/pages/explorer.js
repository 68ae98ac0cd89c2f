// The explorer's controls. The whole view stands in the page's address, after #explorer?

const IMAGES_PER_PAGE = 12;
const ROWS_AT_FIRST = 6;
const { format: counted } = new Intl.NumberFormat("en");
const form = document.getElementById("controls");
const fields = [...form.querySelectorAll("select, input[type=search]")];
const ticks = rows.map((row) => Object.assign(element("input"), { type: "checkbox", value: row.label }));
const field = (name) => fields.find((control) => control.name === name);

function fillControls() {
  const add = (name, value, label) => field(name).append(new Option(label, value));
  for (const row of rows) for (const name of ["row", "other"]) add(name, row.label, row.label);
  for (const [name, { label }] of measures) add("sort", name, label);
  for (const [name, { label }] of rows.length > 1 ? measures : []) {
    add("sort", DIFFERENCE + name, `${label} difference`);
  }
  const counts = new Map();
  for (const name of images.flatMap((image) => image.phrases.map(classOf))) {
    counts.set(name, (counts.get(name) ?? 0) + 1);
  }
  for (const name of [...counts.keys()].sort()) add("class", name, `${name} (${counts.get(name)})`);
  for (const [key, label] of about.outcomes) add("miss", key, label);
  document.getElementById("shown-rows").append(...ticks.map((tick) => element("label", "", tick, ` ${tick.value}`)));
  const has = {
    rows: rows.length > 1,
    phrases: counts.size > 0,
    truth: images.some((image) => image.truth.length),
    best: rows.some((row) => row.hasBest),
  };
  for (const part of document.querySelectorAll("[data-needs]")) if (!has[part.dataset.needs]) part.hidden = true;
  if (pictures.size < images.length) {
    const share = `${counted(pictures.size)} of the ${counted(images.length)}`;
    document.getElementById("pictures-held").textContent =
      `This page holds pictures of ${share} images; task=report takes images= and max_pictures=.`;
  }
}

const asked = () => new URLSearchParams(location.hash.replace(/^[^?]*\??/, ""));

// What the address asks for. It sets the controls, and a value that they lack is passed over.
function readView() {
  const [query, view] = [asked(), {}];
  const labelled = (name) => rows.find((row) => row.label === query.get(name));
  const row = labelled("row") ?? rows[0];
  const other = labelled("other") ?? rows.find((each) => each !== row) ?? row;
  if (query.get("class") && ![...field("class").options].some((option) => option.value === query.get("class"))) {
    field("class").append(new Option(`${query.get("class")} (0)`, query.get("class")));
  }
  for (const control of fields) {
    const value = query.get(control.name) ?? "";
    if (control.value !== value) control.value = value;
    if (control.selectedIndex < 0) control.selectedIndex = 0;
    control.classList.toggle("set", Boolean(control.value) && control.name !== "row" && control.name !== "other");
    view[control.name] = control.value;
  }
  [field("row").value, field("other").value] = [row.label, other.label];
  field("order").disabled = !view.sort;
  const isTicked = (each) => (query.has("show") ? query.getAll("show").includes(each.label) : each.number < ROWS_AT_FIRST);
  const compares = view.differ || view.sort.startsWith(DIFFERENCE);
  const isNeeded = (each) => each === row || (compares && each === other);
  const shown = rows.filter((each) => isNeeded(each) || isTicked(each));
  rows.forEach((each, at) => Object.assign(ticks[at], { checked: shown.includes(each), disabled: Boolean(isNeeded(each)) }));
  return { ...view, query, row, other, shown, page: Math.max(1, parseInt(query.get("page")) || 1) };
}

// A card opens at the phrase in the address. Failing that, in a view that is about boxes, it opens
// at the phrase that shows best why it is there.
function openingPhrase(view, image) {
  const choice = view.query.getAll("phrase").find((entry) => idOf(entry) === image.id);
  if (choice) return image.phrases[parseInt(choice)] && parseInt(choice);
  const answers = view.row.answers(image);
  if (!asksForPhrases(view) && !view.sort.endsWith("iou")) return undefined;
  const theirs = view.sort === `${DIFFERENCE}iou` ? view.other.answers(image) : undefined;
  const key = (at) => (view.order && view.sort ? -1 : 1) * ((answers?.[at][1] ?? 0) - (theirs?.[at][1] ?? 0));
  return fittingPhrases(view, image).sort((a, b) => key(a) - key(b))[0];
}

function sortRemark(view, image) {
  const value = view.sort ? sortValue(view, image) : NaN;
  if (!Number.isFinite(value)) return "";
  const { label, digits } = measures.get(view.sort.replace(DIFFERENCE, ""));
  const isDifference = view.sort.startsWith(DIFFERENCE);
  return ` · ${label}${isDifference ? " difference" : ""} ${printed(value, digits, isDifference ? "+" : "")}`;
}

// Both tabs carry the view, so that it outlasts a visit to the summary.
function showTabs(current) {
  const query = String(asked());
  for (const tab of document.querySelectorAll("[data-tab]")) {
    tab.href = `#${tab.dataset.tab}${query && "?"}${query}`;
    tab.ariaCurrent = tab.dataset.tab === current;
  }
}

function explorerCard(view, image) {
  const onchoose = (place) => {
    history.replaceState(null, "", `#explorer?${withPhrase(asked(), image, place)}`);
    showTabs("explorer");
  };
  return card(image, view, { place: openingPhrase(view, image), remark: sortRemark(view, image), onchoose });
}

let page = 1;

function render() {
  const explores = /^#explorer(\?|$)/.test(location.hash);
  document.getElementById("summary").hidden = explores;
  document.getElementById("explorer-view").hidden = !explores;
  showTabs(explores ? "explorer" : "summary");
  if (!explores) return;
  const view = readView();
  const matches = selected(view);
  const pages = Math.max(1, Math.ceil(matches.length / IMAGES_PER_PAGE));
  page = Math.min(view.page, pages);
  const cards = document.getElementById("cards");
  cards.className = view.shown.length === 1 ? "single" : "";
  cards.replaceChildren(
    ...matches
      .slice((page - 1) * IMAGES_PER_PAGE, page * IMAGES_PER_PAGE)
      .map((image) => explorerCard(view, image)),
  );
  const [some, all] = [matches, images].map((list) => counted(list.length));
  const kind = about.split ? `${about.split} images` : "images";
  const unjudged = unjudgedRow(view);
  document.getElementById("count").textContent = unjudged
    ? `${unjudged.label} was not scored on phrases, so it has neither hits nor misses`
    : `${some} of ${all} ${kind} · page ${page} of ${pages}`;
  document.getElementById("verdicts").hidden = !view.row.judged;
  document.querySelector("#verdicts b").textContent = view.row.label;
  for (const button of document.querySelectorAll("[data-step]")) {
    const next = page + Number(button.dataset.step);
    button.disabled = next < 1 || next > pages;
  }
}

// Typing leaves one entry in the browser's history, and not one for each letter.
function go(query, isTyped = false) {
  history[isTyped ? "replaceState" : "pushState"](null, "", `#explorer?${query}`);
  render();
}

form.onsubmit = (event) => event.preventDefault();
form.oninput = ({ target }) => {
  const query = asked();
  const wasSet = query.has(target.name);
  const keepsImages = ticks.includes(target) || target.name === "boxes";
  if (!keepsImages) query.delete("page");
  if (!keepsImages && target.name !== "row" && target.name !== "other") query.delete("phrase");
  if (ticks.includes(target)) {
    query.delete("show");
    for (const tick of ticks) if (tick.checked) query.append("show", tick.value);
  } else if (target.value) query.set(target.name, target.value);
  else query.delete(target.name);
  go(query, target.type === "search" && wasSet);
};
for (const button of document.querySelectorAll("[data-step]")) {
  button.onclick = () => {
    const query = asked();
    query.set("page", page + Number(button.dataset.step));
    go(query);
    const count = document.getElementById("count");
    if (count.getBoundingClientRect().top < 0) count.scrollIntoView();
  };
}
addEventListener("click", (event) => {
  if (event.target.closest("a[href^='#']")) setTimeout(() => scrollTo(0, 0));
});
addEventListener("hashchange", render);

function showFirstImages() {
  const place = document.getElementById("first-images");
  const first = images.slice(0, Number(place.dataset.count));
  const shown = rows.slice(0, ROWS_AT_FIRST);
  place.className = rows.length === 1 ? "wall" : "";
  place.append(...first.map((image) => (rows.length === 1 ? snapshot(image, rows[0]) : card(image, { shown, query: [] }))));
}

fillControls();
showFirstImages();
render();
