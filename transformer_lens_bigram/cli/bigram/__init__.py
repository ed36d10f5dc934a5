"""The subcommands of the bigram methods."""
