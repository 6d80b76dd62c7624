"""The `hlo-opt` program."""

import gc
import os
import sys
from contextlib import suppress

INTERRUPTED = 130


def main() -> None:
    # The IR is many small objects without cycles. Looking for cycles among them, and freeing them
    # one by one at the end, would add half to the time that a dump takes.
    gc.set_threshold(5_000_000)
    status = 0
    try:
        from hlo_opt.cli.main import command

        command.main(prog_name="hlo-opt")
    except SystemExit as end:
        status = end.code if isinstance(end.code, int) else 1
    except KeyboardInterrupt:
        status = INTERRUPTED
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
    os._exit(status)


if __name__ == "__main__":
    main()
