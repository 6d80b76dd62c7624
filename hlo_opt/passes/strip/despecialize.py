"""Make a module that was compiled for one backend fit for another.

This runs `hlo-descheduler`, `control-dep-remover`, `defuser`, `bf16-mixed-precision-removal` and
`sub-byte-size-setter{remove=true}`. Layouts, bitcasts and copies stay.
"""


def run() -> str:
    return (
        "hlo-descheduler,control-dep-remover,defuser,bf16-mixed-precision-removal,"
        "sub-byte-size-setter{remove=true}"
    )
