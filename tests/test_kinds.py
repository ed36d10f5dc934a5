"""Labelled trees, tags and the Polar Probe, against their definitions in plain loops."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import transformer_lens_bigram as tlb
from tests import tree_oracle
from transformer_lens_bigram.cli.main import main

pytestmark = pytest.mark.one_lens
POLAR = f"{Path(__file__).parent.parent}/hooks/polar_probe.py:Polar"
# One step of Adam moves each weight by the rate, against the sign of its gradient.
ONE_STEP = tlb.Recipe(rank=8, batch_size=96, most_epochs=1, standardise=False, schedule="plateau")


def initial(sentence):
    return [word[0] < "h" if word != "." else None for word in sentence.words]


def points_of(probe, states, projection=None):
    return (
        probe.mixing
        * states[probe.layer]
        @ (probe.projection if projection is None else projection)
    )


def plain_arcs(name, points, bias, relations):
    """cost[head][word] with the root's on the diagonal, and a function for a word's relation."""
    n, words = len(relations), range(len(points))
    if name == "depprobe":
        tree, logits = points[:, : -n - 1], points[:, -n - 1 :] + bias
        cost = [[(tree[h] - tree[w]).square().sum() for w in words] for h in words]
        for w in words:
            cost[w][w] = -logits[w].log_softmax(0)[-1]
        return cost, lambda word, head: logits[word]
    rank = (points.shape[1] - 1) // 2 - n
    own, as_head, labels, head_labels, root = points.split([rank, rank, n, n, 1], 1)

    def choices(w):
        others = [own[w].square().sum() - (own[w] - as_head[h]).square().sum() for h in words]
        others[w] = root[w, 0] + bias[-1]
        return -torch.stack(others).log_softmax(0)

    cost = torch.stack([choices(w) for w in words], 1)
    return cost, lambda word, head: labels[word] + head_labels[head] + bias[:-1]


def plain_tree_loss(name, sentence, points, bias, relations):
    (cost, logits), total = plain_arcs(name, points, bias, relations), 0
    gold = tree_oracle.tree_distances(sentence.heads)
    for word, (head, label) in enumerate(zip(sentence.heads, sentence.labels, strict=True)):
        if head:
            total -= logits(word, head - 1).log_softmax(0)[relations.index(label)]
        if name == "labelled" or not head:
            total += cost[head - 1 if head else word][word]
        if name == "depprobe":
            others = (other for other in range(len(sentence)) if other != word)
            total += sum(abs(cost[o][word] - gold[o, word]) for o in others) / len(sentence)
    return total / len(sentence)


def plain_tag_loss(kind, sentence, points, bias, with_control):
    logits, total = (points + bias).unflatten(1, (2, -1)).log_softmax(-1), 0
    for word, tag in enumerate(initial(sentence)):
        if tag is not None:
            control = kind.targets(sentence)[word, 1]
            total -= logits[word, 0, list(kind.learnt["counts"]).index(str(tag))]
            total -= logits[word, 1, control] if with_control else 0
    return total / len(sentence)


@pytest.mark.parametrize("name", ["labelled", "depprobe", "tags"])
def test_the_loss_and_its_gradient(bert, treebanks, name):
    states, kind = (
        tlb.word_states(bert, treebanks[0]),
        tlb.Tags(initial) if name == "tags" else name,
    )
    start, stepped = (
        tlb.train_probes(
            bert, states, states, kind=kind, layers=[1, 2], recipe=replace(ONE_STEP, rate=rate)
        )
        for rate in (0, 0.01)
    )

    def loss(probe, projection, bias, with_control=True):
        def of(sentence, own):
            points = points_of(probe, own, projection)
            if name == "tags":
                return plain_tag_loss(start.kind, sentence, points, bias, with_control)
            return plain_tree_loss(name, sentence, points, bias, start.learnt["relations"])

        return sum(map(of, states.sentences, states)) / len(states)

    before, after = start.probe(layer=2), stepped.probe(layer=2)
    weights = [t.clone().requires_grad_() for t in (before.projection, before.parameters["bias"])]
    loss(before, *weights).backward()
    for weight, moved in zip(weights, (after.projection, after.parameters["bias"]), strict=True):
        clear = weight.grad.abs() > 1e-5
        assert clear.float().mean() > 0.5
        assert (weight - moved).sign()[clear].equal(weight.grad.sign()[clear])
    expected = loss(after, after.projection, after.parameters["bias"], with_control=False).item()
    assert after.dev_loss == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize("name", ["labelled", "depprobe"])
def test_trees_grow_from_the_root_and_are_scored_as_in_conll_2018(bert, treebanks, tmp_path, name):
    tlb.train_probes(bert, *treebanks[:2], kind=name, layers=[1, 2]).save(tmp_path)
    probes, right = tlb.load_probes(tmp_path), []
    test = [replace(s, labels=[f"{label}:sub" for label in s.labels]) for s in treebanks[2]]
    probe, relations = probes.probe(layer=2), probes.learnt["relations"]
    for gold, states, tree in zip(
        test, tlb.word_states(bert, test), probes.predict(bert, test, layer=2), strict=True
    ):
        cost, logits = plain_arcs(
            name, points_of(probe, states), probe.parameters["bias"], relations
        )
        words = range(len(gold))
        arcs = {min(words, key=lambda w: cost[w][w]): (0, probes.learnt["root"])}
        while free := [(cost[h][w], h, w) for h in arcs for w in words if w not in arcs]:
            _, head, word = min(free)
            arcs[word] = head + 1, relations[logits(word, head)[: len(relations)].argmax()]
        assert list(zip(tree.heads, tree.labels, strict=True)) == [arcs[word] for word in words]
        right += [
            (arcs[w][0] == gold.heads[w], f"{arcs[w][1]}:sub" == gold.labels[w]) for w in words
        ]
    scores = probes.evaluate(bert, test).scores.iloc[1]
    assert scores["uas"] == pytest.approx(np.mean(right, 0)[0])
    assert scores["las"] == pytest.approx(np.all(right, 1).mean()) and scores["las"] > 0.1


def test_predicted_trees_are_conllu(bert, folder_of, probes, treebanks, tmp_path, capsys):
    labelled = tlb.train_probes(bert, *treebanks[:2], kind="labelled", layers=1)
    labelled.save(tmp_path / "labelled")
    probes.save(tmp_path / "plain")

    def arcs(name, *options):
        return main(["arcs", str(folder_of("bert")), str(tmp_path / name), *options])

    assert arcs("labelled", "猫が鳴く。", "--segment=fugashi", f"--out={tmp_path}/x.conllu") == 0
    (written,) = tlb.read_treebank(tmp_path / "x.conllu")
    assert (written.words, written.text) == (["猫", "が", "鳴く", "。"], "猫が鳴く。")
    assert (
        replace(written, name="", sent_id="")
        == labelled.predict(bert, tlb.segment(["猫が鳴く。"]))[0]
    )
    assert arcs("labelled", "the cat", "--format=json") == 0
    assert sorted(row["head"] > 0 for row in json.loads(capsys.readouterr().out)) == [False, True]
    assert arcs("plain", "the cat", f"--out={tmp_path}/y.conllu") == 1
    assert "--kind labelled" in capsys.readouterr().err and not (tmp_path / "y.conllu").exists()
    with pytest.raises(tlb.InputError, match="needs labelled or depprobe probes"):
        probes.predict(bert, ["the cat"])


def test_tags_beside_their_controls(bert, treebanks, tmp_path):
    random = np.random.default_rng(0)

    def tagged(sentence):
        """With no tree. A word's number mostly follows from its first letter."""
        numbers = [["Plur", "Sing"][(w < "h") == (random.random() < 0.9)] for w in sentence.words]
        return tlb.Sentence(
            sentence.words, feats=[*(f"Case=Nom|Number={n}" for n in numbers[1:]), "_"]
        )

    train, dev, test = ([*map(tagged, part)] for part in treebanks)
    tlb.run_probing(bert, train, dev, test, tmp_path, kind="tags:Number", layers=0)
    run = tlb.load_results(tmp_path)
    probe, kind, seen = run.probes.probe(), run.probes.kind, {}
    for sentence in train:
        for word, tag in zip(sentence.words, sentence.feature("Number")[:-1], strict=False):
            seen.setdefault(word, Counter())[tag] += 1
    tags, rows, controls = list(kind.learnt["counts"]), [], {}
    for sentence, states in zip(test, tlb.word_states(bert, test), strict=True):
        guesses = (points_of(probe, states) + probe.parameters["bias"]).view(-1, 2, 2).argmax(-1)
        for place, tag in enumerate(sentence.feature("Number")[:-1]):
            word, control = sentence.words[place], kind.targets(sentence)[place, 1]
            assert controls.setdefault(word, control) == control
            majority = seen[word].most_common(1)[0][0] if word in seen else tags[0]
            rows.append(
                (tags[guesses[place, 0]] == tag, majority == tag, guesses[place, 1] == control)
            )
    expected = np.mean(rows, 0)
    found = run.scores.by_layer().iloc[0, 1:]
    assert found.tolist() == pytest.approx([*expected, expected[0] - expected[2]])

    many = tlb.Sentence([f"w{n}" for n in range(1000)], feats=["Number=Sing"] * 1000)
    counts = list(kind.learnt["counts"].values())
    assert kind.targets(many)[:, 1].float().mean() == pytest.approx(
        counts[1] / sum(counts), abs=0.05
    )
    with pytest.raises(tlb.InputError, match="features are: Case, Number"):
        tlb.train_probes(bert, train, dev, kind="tags:number")
    with pytest.raises(tlb.InputError, match="nothing for tags:Number"):
        run.probes.evaluate(bert, treebanks[2])


def test_your_own_labels_from_a_file(folder_of, treebank_files, tmp_path, capsys):
    (mine := tmp_path / "mine.py").write_text(
        "def short(s):\n    return [len(w) < 4 for w in s.words]\n"
    )
    sets = (
        f"--{n}={file}" for n, file in zip(("train", "dev", "test"), treebank_files, strict=True)
    )
    command = ["probe", str(folder_of("bert")), *sets, f"--kind=tags:{mine}:short", "--layers=0"]
    for _ in range(2):  # the second goes on from the first
        assert main([*command, f"--out={tmp_path}/out", "--format=json"]) == 0
        assert json.loads(capsys.readouterr().out)[0]["majority_by_word"] == 1
    with pytest.raises(tlb.InputError, match=r"--kind tags:FILE\.py:short"):
        tlb.load_probes(tmp_path / "out").require_kind()
    assert tlb.load_probes(tmp_path / "out", kind=f"tags:{mine}:short").kind.learnt["counts"]


def test_a_file_of_probes_cannot_name_code_to_run(probes, tmp_path):
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    probes.save(path := tmp_path / "probes")
    ((key, header),) = safe_open(path, "pt").metadata().items()
    planted = header.replace('"cumulative"', json.dumps(f"{tmp_path}/planted.py:Kind"))
    save_file(load_file(path), tmp_path / "planted", {key: planted})
    assert tlb.load_probes(tmp_path / "planted").kind is None and not (tmp_path / "ran").exists()


def test_the_polar_probe_reads_relations_from_directions(bert, treebanks, tmp_path):
    tlb.train_probes(bert, *treebanks[:2], kind=POLAR, layers=0).save(tmp_path)
    probes, test, right = tlb.load_probes(tmp_path, kind=POLAR), treebanks[2], []
    probe, relations = probes.probe(), list(probes.learnt)
    for gold, states, tree in zip(
        test, tlb.word_states(bert, test), probes.parse(bert, test).edges, strict=True
    ):
        points = points_of(probe, states)
        for word, head in enumerate(gold.heads[:-1], start=1):
            if head:
                arc = (points[word - 1] - points[head - 1])[:, None]
                cosines = torch.cosine_similarity(arc, probe.parameters["directions"], dim=0)
                best = cosines.abs().argmax()
                is_named = cosines[best] > 0 and relations[best] == gold.labels[word - 1]
                right.append(bool(is_named) and (min(word, head), max(word, head)) in tree)
    assert probes.evaluate(bert, test).scores["labelled"].item() == pytest.approx(np.mean(right))
    assert np.mean(right) > 0.15


def test_a_file_that_is_only_tagged(bert, tmp_path):
    rows = [f"{n}\t{w}\t_\t{t}" + "\t_" * 6 for n, w, t in [(1, "the", "DET"), (2, "cat", "NOUN")]]
    (tmp_path / "a.conllu").write_text("\n".join([*rows, "", *rows]))
    tagged = tlb.read_treebank(tmp_path / "a.conllu")
    probes = tlb.train_probes(bert, tagged, tagged, kind="tags", layers=0)
    assert probes.evaluate(bert, tagged).scores["accuracy"].item() == 1
    with pytest.raises(tlb.InputError, match="has no heads"):
        tlb.train_probes(bert, tagged, tagged)
