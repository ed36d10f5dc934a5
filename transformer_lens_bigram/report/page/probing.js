// Derivational Probing: scores by layer, Expected Layers, and agreement.

const STRUCTURE_COLOURS = new Map([["sentence", "#444444"], ["global", "#c62828"], ["local", "#1b5fa8"]]);
const MOST_STRUCTURES = 12;

const leftOut = (rows) => rows > 0 && note(`The CSV file has ${rows} more rows, for rarer structures.`);
const measureOf = (row) => ("uuas" in row ? "uuas" : Object.keys(row)[1]);
const pointsOf = (rows) =>
  rows.map((row) => ({ x: row.layer, y: row[measureOf(row)], low: row.low, high: row.high }));
const wholeSentence = (rows) => rows.filter((row) => (row.structure ?? "sentence") === "sentence");

function ownCurves({ curves: rows, "random-curves": random }) {
  const measure = measureOf(rows[0]).replaceAll("_", " ");
  const curves = [...Map.groupBy(rows, (row) => row.structure)].map(([structure, own]) =>
    ({ name: structure ?? measure, colour: STRUCTURE_COLOURS.get(structure) ?? COLOURS[0], points: pointsOf(own) }));
  if (random) curves.push({ name: "random weights", colour: "#009e73", points: pointsOf(wholeSentence(random)) });
  if (!("uuas" in rows[0])) return curveChart(curves, measure[0].toUpperCase() + measure.slice(1));
  const chain = wholeSentence(rows).map((row) => ({ x: row.layer, y: row.chain_uuas }));
  curves.push({ name: "linear chain, whole sentence", colour: "#888888", dashed: true, points: chain });
  return [curveChart(curves, "UUAS"), note("Means over the seeds. Bands are 95% intervals.")];
}

function expectedLayers({ "expected-layers": expected, "global-lag": lags, "by-length": lengths }) {
  if (!expected) return note("The Expected Layer needs a cumulative probe for every layer.");
  const dots = (rows, nameOf) => dotChart(rows.map((row) =>
    ({ ...row, name: nameOf(row), value: row.expected_layer, colour: STRUCTURE_COLOURS.get(row.structure) ?? "#6f9cc9" })), "Expected Layer");
  return [html("h3", {}, "Expected Layers"), chooser("Sentences", distinct(expected, "group"), (group) => group, (group) => {
    const own = (rows) => rows.filter((row) => row.group === group);
    return [
      dots(own(expected).slice(0, MOST_STRUCTURES), (row) => `${row.structure} (${row.arcs} arcs)`),
      leftOut(own(expected).length - MOST_STRUCTURES),
      note("Lines are 95% intervals. A hollow dot has none. Where the gain in UUAS is small, the Expected Layer says little."),
      table(own(lags), {
        "Arc lengths": (row) => row.lengths,
        "Global less local": (row) => withInterval(row.lag, row.low, row.high, 2),
        "Deviation over seeds": (row) => fixed(row.seed_std, 2),
      }),
      html("details", {}, html("summary", {}, "By the length of the arc"),
        dots(own(lengths).filter((row) => row.structure !== "sentence"), (row) => `${row.structure}, length ${row.length}`)),
    ];
  })];
}

function probingSection(runs) {
  const together = runs.filter((run) => "uuas" in run.tables.curves[0]).map((run, place) => ({
    name: run.title, colour: COLOURS[place % COLOURS.length], dashed: place >= COLOURS.length,
    points: pointsOf(wholeSentence(run.tables.curves)),
  }));
  return [
    together.length > 1 && [curveChart(together, "UUAS"), note("Each run on its own test sentences."), html("h3", {}, "One run")],
    byRun(runs, (run) => [ownCurves(run.tables), expectedLayers(run.tables)]),
  ];
}

const agreementSection = (runs) => byRun(runs, ({ tables: { accuracy, differences, "by-outcome": outcomes } }) => [
  table(accuracy, {
    Group: (row) => Object.values(row)[0],
    Pairs: (row) => row.pairs,
    Ties: (row) => row.ties,
    Accuracy: (row) => withInterval(row.accuracy, row.low, row.high),
  }),
  outcomes && [
    html("h3", {}, "Right and wrong items"),
    dotChart(outcomes.slice(0, 2 * MOST_STRUCTURES).map((row) =>
      ({ ...row, name: `${row.structure}, ${row.sentences} ${row.items}`, value: row.expected_layer, colour: COLOURS[+(row.items === "wrong")] })), "Expected Layer"),
    leftOut(outcomes.length - 2 * MOST_STRUCTURES),
    table(differences, {
      Structure: (row) => row.structure,
      "Wrong less right": (row) => withInterval(row.difference, row.low, row.high, 2),
      p: (row) => fixed(row.p, 4),
      "p within conditions": (row) => fixed(row.p_by_condition, 4),
    }),
    note("The permutation tests are not corrected for the number of structures."),
  ],
]);
