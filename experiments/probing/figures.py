"""The paper's Figures 3 to 7, from the tables of the models that have finished."""

from pathlib import Path
from typing import Any

import pandas as pd

import transformer_lens_bigram as tlb
from transformer_lens_bigram.report.figures import dot_chart, probing


def draw(folder: Path, models: list[str]) -> None:
    def tables(name: str) -> dict[str, pd.DataFrame]:
        paths = {model: folder / model / f"{name}.csv" for model in models}
        return {model: tlb.load_csv(path) for model, path in paths.items() if path.exists()}

    def stacked(name: str) -> pd.DataFrame:
        table = pd.concat(tables(name), names=["model"]).reset_index("model")
        inside = table["structure"].isin(["global", "local", "sentence"])
        return table.assign(name=table["structure"].where(inside, "inside " + table["structure"]))

    def dots(rows: pd.DataFrame, name: str, **columns: Any) -> None:
        usual = {"value": "expected_layer", "interval": "", "panel": "model"}
        dot_chart.draw(rows, folder / f"{name}.png", axis="Expected Layer", **usual, **columns)

    if not tables("layers"):
        raise SystemExit(f"{folder} holds no results. Give --corpus to make them.")
    curves = {
        model: tlb.LayerScores(table, {}, {}).curves() for model, table in tables("layers").items()
    }
    probing.score_by_layer(curves, "uuas", folder / "figure3_uuas.png")

    parts = "structure not in ['sentence', 'local']"
    by_group = stacked("expected-layers").query(f"group != 'all' and {parts}")
    if len(by_group):
        dots(by_group, "figure4_expected_layers", label="name", series="group")
    by_length = stacked("by-length").query("group == 'all' and structure != 'sentence'")
    by_length = by_length.assign(length="length " + by_length["length"].astype(str))
    dots(by_length, "figure4_by_length", label="length", series="structure")
    dots(stacked("by-outcome").query(parts), "figure5_agreement", label="name", series="items")
    for model, table in tables("layouts").items():
        tlb.Layouts(table).plot(folder / f"figure6_layouts_{model}.png")
