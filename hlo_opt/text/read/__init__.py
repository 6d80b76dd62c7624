"""From text to a module. `grammar/hlo.lark` defines the syntax; this gives it meaning."""
