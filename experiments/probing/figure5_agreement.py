"""Figure 5: Expected Layers of the agreement items that a model gets right and wrong."""

from matplotlib.figure import Figure

from experiments.probing.results import Results, bars, labels


def run(results: Results) -> None:
    tables = results.tables("by-outcome")
    figure = Figure(figsize=(0.5 + 2.6 * len(tables), 3.4), layout="constrained")
    panels = figure.subplots(1, len(tables), squeeze=False)[0]
    for axes, (model, table) in zip(panels, tables.items(), strict=True):
        table = table[~table["structure"].isin(["sentence", "local"])]
        places, structures = table["structure"].factorize()
        for shift, outcome in ((-0.2, "right"), (0.2, "wrong")):
            rows = table[chosen := table["items"] == outcome]
            label = f"{max(rows['sentences'], default=0)} {outcome}"
            bars(axes, places[chosen] + shift, rows, width=0.4, label=label)
        axes.set_xticks(range(len(structures)), labels(structures))
        axes.set_title(model, fontsize="medium")
        axes.legend(frameon=False, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.08))
    figure.supylabel("Expected Layer")
    results.save("figure5_agreement", figure)
