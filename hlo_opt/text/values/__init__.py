"""The spelling of literals, shardings and other values: each file reads and writes one kind."""
