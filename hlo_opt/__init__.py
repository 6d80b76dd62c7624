"""hlo-opt."""
