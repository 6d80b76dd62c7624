"""The command line. It reads options and shows results; the work is done elsewhere."""

SUBCOMMANDS: dict[str, str] = {
    "run": "Run a module on the interpreter.",
    "simulate": "Run a schedule as a device would, and report hazards.",
}
"""Each is the `command` of the module of that name, which is imported only when it is used."""
