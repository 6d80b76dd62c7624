"""What is built on modules and pipelines, for the subcommands and for CI."""
