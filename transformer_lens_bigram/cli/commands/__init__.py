"""One module for each subcommand: its arguments, and the public function that it calls."""
