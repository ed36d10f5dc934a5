"""A kind of probe: can a linear map tell each word's part of speech (UPOS) from its state?

    tl-bigram probe MODEL --train TRAIN --dev DEV --test TEST --out tags \\
        --kind tests/word_class_probe.py:WordClass
"""

import torch

import transformer_lens_bigram as tlb

TAGS = [
    *("ADJ", "ADP", "ADV", "AUX", "CCONJ", "DET", "INTJ", "NOUN", "NUM"),
    *("PART", "PRON", "PROPN", "PUNCT", "SCONJ", "SYM", "VERB", "X"),
]


class WordClass(tlb.ProbeKind):
    def parameters(self, projection):
        return {"projection": projection[:, : len(TAGS)], "bias": torch.zeros(len(TAGS))}

    def targets(self, sentence):
        return torch.tensor([TAGS.index(tag) for tag in sentence.upos])

    def loss(self, points, targets, parameters):
        log_probs = (points + parameters["bias"][:, None]).log_softmax(-1)
        return -log_probs[:, torch.arange(len(targets)), targets].mean(1)

    def scores(self, points, sentences, parameters):
        guesses = (points + parameters["bias"][:, None, None]).argmax(-1).cpu()
        return {"accuracy": guesses == torch.stack([self.targets(s) for s in sentences])}
