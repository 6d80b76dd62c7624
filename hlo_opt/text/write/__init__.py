"""From a module to text."""
