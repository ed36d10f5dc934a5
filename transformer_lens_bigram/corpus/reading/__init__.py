"""Where a corpus comes from: files, their markup, strings, data sets and token ids."""
