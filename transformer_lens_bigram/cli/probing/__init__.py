"""The subcommands of probing."""
