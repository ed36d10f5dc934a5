"""What probes can be trained to find, each in a file of its own."""
