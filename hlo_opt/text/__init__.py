"""HLO text: `read` turns it into a module, `write` back, and `values` holds what both spell."""
