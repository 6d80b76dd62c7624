"""Facts about a module. Analyses read and never change."""
