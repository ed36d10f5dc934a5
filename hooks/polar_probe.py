"""A kind of probe: the Polar Probe of Diego-Simón and others (2024).

An arc is the vector from a head's point to its dependent's. Its length says whether there is an
arc, as in the distance probe, and its direction says which relation it is. Here the loss compares
each arc with every relation's learnt direction, where the paper compares arcs with each other.

    tl-bigram probe MODEL --train TRAIN --dev DEV --test TEST --out polar \\
        --kind hooks/polar_probe.py:Polar
"""

import torch
from torch.nn.functional import normalize, one_hot

import transformer_lens_bigram as tlb

ANGULAR_WEIGHT = 1


class Polar(tlb.WordKind, tlb.DistanceProbe):
    cumulative = False

    def learn(self, sentences):
        labels = {label.partition(":")[0] for sentence in sentences for label in sentence.labels}
        return {label: place for place, label in enumerate(sorted(labels))}

    def parameters(self, projection):
        directions = 0.01 * torch.randn(projection.shape[1], len(self.learnt))
        return {"projection": projection, "directions": directions}

    def targets(self, sentence):
        """Each word's head and relation, and then its distance from every word."""
        relations = [self.learnt.get(label.partition(":")[0], -1) for label in sentence.labels]
        arcs = torch.tensor([[head - 1 for head in sentence.heads], relations]).T
        return torch.cat([arcs, super().targets(sentence)], 1)

    def cosines(self, points, heads, parameters):
        """Of each word's arc with each relation's direction: [probe, row, word, relation]."""
        arcs = points - points[:, torch.arange(len(heads))[:, None], heads.clamp(min=0)]
        # Two words that share a token have an arc of length 0, and so no direction.
        lengths = (arcs.square().sum(-1, keepdim=True) + 1e-4).sqrt()
        return arcs @ normalize(parameters["directions"], dim=1)[:, None] / lengths

    def word_losses(self, points, rows, parameters):
        heads, relations = rows.targets[..., 0], rows.targets[..., 1]
        wanted = one_hot(relations.clamp(min=0), len(self.learnt))
        errors = (self.cosines(points, rows.starts + heads, parameters) - wanted).square()
        # An arc's own relation weighs as much as all the others together.
        angular = (errors * (wanted + 1 / len(self.learnt))).sum(-1)

        products = points @ points.mT
        norms = products.diagonal(dim1=-2, dim2=-1)
        distances = norms[..., None] + norms[..., None, :] - 2 * products
        structural = rows.pair_means(lambda gold: (distances - gold).abs(), first=2)
        return structural + ANGULAR_WEIGHT * angular * ((heads >= 0) & (relations >= 0))

    def scores(self, points, sentences, parameters):
        """An arc is `labelled` if it is in the tree, and points along its own relation."""
        heads, relations = torch.stack([self.targets(s)[:, :2] for s in sentences]).unbind(-1)
        cosines = self.cosines(points, heads.to(points.device), parameters).cpu()
        # The nearest axis gives the relation, and the sign says which end is the head.
        nearest = torch.cat([cosines, -cosines], -1).argmax(-1)
        words = ~torch.tensor([sentence.punctuation for sentence in sentences])
        scored = words & (heads >= 0) & words.gather(1, heads.clamp(min=0))
        scores = super().scores(points, sentences, parameters)
        return scores | {"labelled": scores["uuas"] & (nearest == relations)[:, scored].numpy()}
