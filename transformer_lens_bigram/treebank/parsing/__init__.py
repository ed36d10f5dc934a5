"""From raw text to a treebank, through spaCy."""
