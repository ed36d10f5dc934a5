"""What the report tells of how a run was made. It passes on no whole path."""

import re
from pathlib import Path
from typing import Any

from transformer_lens_bigram.probing.analysis.expected_layer import estimator_for
from transformer_lens_bigram.quoting import visible

_ESTIMATORS = {
    "monotone": "from a curve that never falls",
    "literal": "losses are counted",
    "clamped": "losses are not counted",
}


def model_of(record: dict[str, Any]) -> str:
    model = record["model"]
    return visible("@".join(filter(None, [Path(model["name"]).name, model.get("revision")])))


def _files(sources: list[dict[str, str]]) -> str:
    more = f" and {len(sources) - 1} more" if len(sources) > 1 else ""
    return Path(sources[0]["name"]).name + more


def facts_of(record: dict[str, Any]) -> dict[str, str]:
    model, settings = record["model"], record.get("settings", {})
    facts = {"Model": model_of(record)}
    if digest := record["identity"].get("model"):
        facts["Hash of its weights"] = digest[:8]
    if form := settings.get("dtype") or model.get("form"):
        facts["Precision"] = form.rpartition("torch.")[2]
    if hooks := record.get("hooks") or settings.get("hooks"):
        facts["Hooks"] = ", ".join(hooks)
    facts |= {
        name.capitalize(): _files(record[name])
        for name in ("texts", "contexts")
        if record.get(name)
    }
    if corpus := record.get("corpus"):
        remarks = {
            f"{corpus.get('tokens', 0):,} tokens": corpus.get("tokens"),
            "lower-cased": corpus.get("lowercase"),
            "segmented": corpus.get("segment", "none") != "none",
        }
        facts["Corpus"] = ", ".join([_files(corpus["sources"]), *filter(remarks.get, remarks)])
    if "lexicon" in settings:
        lists = (settings["lexicon"] or "none").split(", ")
        facts["Lexicon"] = ", ".join(Path(name).name for name in lists)
    if "pattern" in settings:
        facts["Pattern"] = Path(settings["pattern"]).name
    if "recipe" in settings:
        facts["Probes"] = f"{settings['kind']}, {settings['recipe']['name']} recipe"
    if origin := (record.get("probes") or settings).get("trained_on"):
        facts["Probes trained on"] = f"{Path(origin['name']).name}, {origin['digest'][:8]}"
    if "test" in record:
        facts["Seeds"] = ", ".join(map(str, record["seeds"]))
        facts["Test sentences"] = "{sentences:,}, and {skipped:,} skipped".format(**record["test"])
    if (share := record.get("test", record).get("unknown_share")) is not None:
        facts["Unknown words"] = f"{share:.1%}"
    if "clamp" in record:
        # Version 1 knew no other formula than the literal one.
        literal = record.get("literal", not record["clamp"])
        facts["Expected Layer"] = _ESTIMATORS[estimator_for(clamp=record["clamp"], literal=literal)]
        facts["Intervals"] = "over sentences" + (" and seeds" if "literal" in record else "")
    return {name: visible(fact) for name, fact in facts.items()}


def short_names(record: dict[str, Any]) -> dict[str, str]:
    """The run's patterns that were given as paths, by as few last parts as tell them apart."""
    settings = record.get("settings", {})
    names = [*settings.get("patterns", ()), *filter(None, [settings.get("pattern")])]
    paths = {
        name: re.split(r"[/\\]+", name.rstrip("/\\")) for name in names if re.search(r"[/\\]", name)
    }
    for count in range(1, 1 + max(map(len, paths.values()), default=0)):
        short = {name: "…/" + "/".join(parts[-count:]) for name, parts in paths.items()}
        if len(set(short.values())) == len(short):
            return {n: "averaged:" * n.startswith("averaged:") + own for n, own in short.items()}
    return {}


def without_folders(text: str, record: dict[str, Any]) -> str:
    for name, short in sorted(short_names(record).items(), key=lambda pair: -len(pair[0])):
        text = text.replace(name, short)
    return text
