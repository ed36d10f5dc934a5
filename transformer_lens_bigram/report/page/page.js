// The page is whole without this script, which searches, chooses, saves and keeps the address.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const dataOf = (owner) => JSON.parse(owner.querySelector("script").textContent);

// Strings become text nodes, so that users' text is never read as markup.
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// Saving

function download(name, contents) {
  const link = Object.assign(document.createElement("a"), { download: name });
  link.href = URL.createObjectURL(new Blob([contents]));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

function svgOf(figure) {
  const copy = figure.querySelector("svg").cloneNode(true);
  all(".off", copy).forEach((part) => part.remove());
  return new XMLSerializer().serializeToString(copy);
}

async function pngOf(figure) {
  const image = new Image();
  image.src = `data:image/svg+xml,${encodeURIComponent(svgOf(figure))}`;
  await image.decode();
  const [width, height] = [image.width, image.height].map((pixels) => Math.round((pixels * 300) / 96));
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  canvas.getContext("2d").drawImage(image, 0, 0, width, height);
  return new Promise((done) => canvas.toBlob(done));
}

document.addEventListener("click", async ({ target }) => {
  const form = target.dataset?.save;
  if (!form) return;
  const owner = target.closest("figure, .table, .search");
  const drawn = { svg: svgOf, png: pngOf }[form];
  const contents = drawn ? await drawn(owner) : (owner.files ?? dataOf(owner))[form];
  // Without the mark, Excel reads a CSV file in the system's legacy encoding.
  download(`${owner.id}.${form}`, form === "csv" ? `\ufeff${contents}` : contents);
});

// A word's followers

const MOST_SUGGESTIONS = 12;
const folded = (word) => word.normalize("NFKC").toLowerCase().trim();
const percent = (share) => `${(100 * share).toFixed(share < 0.001 && share > 0 ? 3 : 1)}%`;

function whyAbsent({ queries, passedOver, hasLexicon }, typed) {
  const among = (words) => words?.some((word) => folded(word) === folded(typed));
  if (among(passedOver?.lexicon)) return "It is frequent enough, but it is no lemma of the lexicon.";
  if (among(passedOver?.fitted)) return "A pattern was fitted on it, so it cannot test that pattern.";
  const kind = hasLexicon ? "one token and a lemma of the lexicon" : "one token";
  return `Those are ${queries.length} of the corpus's most frequent words that are ${kind}.`;
}

function followerFiles(data, columns) {
  const cell = (text) => `"${text.replaceAll('"', '""')}"`;
  const rows = columns.flatMap((column, place) => column.map(([token, share], rank) =>
    [cell(data.csv[place]), rank + 1, cell(data.tokens[token]), share].join(",")));
  const line = (cells) => `${cells.join(" & ")} \\\\`;
  const ranks = columns.at(-1).map((_, rank) => line(columns.map((own) => data.latex.tokens[own[rank]?.[0]] ?? "")));
  const tex = [`\\begin{tabular}{${"l".repeat(columns.length)}}`, "\\toprule", line(data.latex.patterns),
    "\\midrule", ...ranks, "\\bottomrule", "\\end{tabular}", ""];
  return { csv: ["pattern,rank,token,probability", ...rows, ""].join("\n"), tex: tex.join("\n") };
}

function showFollowers(search, data, query) {
  const columns = data.lists[query].map((flat) =>
    Array.from({ length: flat.length / 2 }, (_, rank) => flat.slice(2 * rank, 2 * rank + 2)));
  const inCorpus = new Set(columns[0].map(([token]) => token));
  const cell = (entry, place) => !entry ? element("td", "") : element("td", place && inCorpus.has(entry[0]) ? "shared" : "",
    element("span", "token", data.tokens[entry[0]]), element("small", "", percent(entry[1])));
  search.querySelector("table").replaceChildren(
    element("tr", "", ...data.patterns.map((name) => element("th", "", name))),
    ...columns.at(-1).map((_, rank) => element("tr", "", ...columns.map((own, place) => cell(own[rank], place)))));
  search.files = followerFiles(data, columns);
}

function searcher(search) {
  const data = dataOf(search), box = search.querySelector("input");
  const where = (test) => data.queries.flatMap((query, place) => (test(query) ? [place] : []));
  let typed;
  return () => {
    if (typed === box.value) return;  // new buttons would lose a click on the old ones
    typed = box.value;
    const wanted = folded(typed);
    const same = [
      ...where(({ text, shown }) => [text, shown].includes(typed)),
      ...where(({ text }) => text === ` ${typed}`),
      ...where(({ text }) => !wanted || folded(text) === wanted),
    ];
    const near = [
      ...where(({ text }) => folded(text).startsWith(wanted)),
      ...where(({ text }) => folded(text).includes(wanted)),
      ...where(({ text }) => folded(text).startsWith(wanted.slice(0, 2))),
    ];
    const offered = [...new Set([...same, ...near])].slice(0, MOST_SUGGESTIONS);
    search.querySelector(".matches").replaceChildren(...offered.map((query) => {
      const button = Object.assign(element("button", "token", data.queries[query].shown), { type: "button" });
      button.setAttribute("aria-pressed", query === same[0]);
      button.addEventListener("click", () => {
        box.value = data.queries[query].text;
        update();
        search.querySelector("[aria-pressed=true]").focus();
      });
      return button;
    }));
    search.querySelector(".found").hidden = !same.length;
    search.querySelector(".status").replaceChildren(...(same.length
      ? ["After ", element("strong", "token", data.queries[same[0]].shown)]
      : [element("bdi", "", `“${typed}”`), ` is not among the queries. ${whyAbsent(data, typed)} `,
        `The command tl-bigram next takes any word.${offered.length ? " These are similar:" : ""}`]));
    if (same.length) showFollowers(search, data, same[0]);
  };
}

// Sentences and layers. Nothing is drawn again, so a scrolled tree stays where it is.

function showTrees(trees) {
  const chosen = trees.querySelector("select").selectedIndex, slider = trees.querySelector("input");
  const layer = slider && trees.dataset.layers.split(" ")[slider.value];
  all(".sentence", trees).forEach((sentence, place) => {
    sentence.hidden = place !== chosen;
    if (place === chosen) all("[data-layer]", sentence).forEach((part) => part.classList.toggle("off", part.dataset.layer !== layer));
  });
  slider?.setAttribute("aria-valuetext", `layer ${layer}`);
}

function showPicked(picker) {
  picker.querySelector("output").value = picker.querySelector("select").selectedOptions[0].dataset.text;
}

// The address is "#place&control=value&table=open".

const controls = all("input, select"), tables = all("details");
const usual = (control) => control.defaultValue ?? control.options[0].value;
const views = [
  ...all(".search").map(searcher),
  ...all(".trees").map((trees) => () => showTrees(trees)),
  ...all(".picker").map((picker) => () => showPicked(picker)),
];
let place = "", printing = false;

function keepAddress() {
  const chosen = new URLSearchParams([
    ...controls.filter((control) => control.value !== usual(control)).map(({ name, value }) => [name, value]),
    ...tables.filter((table) => table.open).map(({ id }) => [id, "open"]),
  ]).toString();
  if (!printing && (place || chosen)) history.replaceState(null, "", `#${place}${chosen && `&${chosen}`}`);
}

function update() {
  views.forEach((show) => show());
  keepAddress();
}

// A link within the page names only a place, and keeps what was chosen.
function readAddress() {
  const [named, ...rest] = location.hash.slice(1).split("&"), chosen = new URLSearchParams(rest.join("&"));
  place = named;
  if (rest.length) {
    for (const control of controls) {
      control.value = chosen.get(control.name) ?? usual(control);
      if (control.selectedIndex < 0) control.selectedIndex = 0;
    }
    tables.forEach((table) => { table.open = chosen.has(table.id); });
  }
  update();
  document.getElementById(place)?.scrollIntoView();
}

for (const event of ["input", "click"]) {
  document.addEventListener(event, ({ target }) => {
    if (target.closest("input, select, summary, .matches")) place = target.closest("article")?.id ?? place;
  }, true);
}
for (const event of ["input", "change"]) document.addEventListener(event, update);
document.addEventListener("toggle", keepAddress, true);
addEventListener("hashchange", readAddress);

let closed = [];
addEventListener("beforeprint", () => {
  printing = true;
  closed = tables.filter((table) => !table.open);
  closed.forEach((table) => { table.open = true; });
});
addEventListener("afterprint", () => {
  closed.forEach((table) => { table.open = false; });
  printing = false;
});
readAddress();
