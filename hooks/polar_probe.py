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


class Polar(tlb.DistanceProbe):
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
        """Of each word's arc with each relation's direction: [probe, word, relation]."""
        # Two words that share a token have an arc of length 0, and so no direction.
        arcs = normalize(points - points[:, heads], dim=-1, eps=0.01)
        return arcs @ normalize(parameters["directions"], dim=1)

    def loss(self, points, targets, parameters):
        heads, relations = targets[:, 0], targets[:, 1]
        wanted = one_hot(relations.clamp(min=0), len(self.learnt))
        errors = (self.cosines(points, heads, parameters) - wanted).square()
        # An arc's own relation weighs as much as all the others together.
        angular = (errors * wanted).sum(-1) + errors.mean(-1)
        angular = (angular * ((heads >= 0) & (relations >= 0))).mean(1)
        return super().loss(points, targets[:, 2:], parameters) + ANGULAR_WEIGHT * angular

    def scores(self, points, sentences, parameters):
        """An arc is `labelled` if it is in the tree, and points along its own relation."""
        right = []
        for own, sentence in zip(points.unbind(1), sentences, strict=True):
            (heads, relations), marks = self.targets(sentence)[:, :2].T, sentence.punctuation
            cosines = self.cosines(own, heads.to(own.device), parameters).cpu()
            # The nearest axis gives the relation, and the sign says which end is the head.
            nearest = torch.cat([cosines, -cosines], -1).argmax(-1)
            scored = [h >= 0 and not (marks[w] or marks[h]) for w, h in enumerate(heads.tolist())]
            right.append((nearest == relations)[:, torch.tensor(scored)])
        scores = super().scores(points, sentences, parameters)
        return scores | {"labelled": scores["uuas"] & torch.cat(right, 1).numpy()}
