"""Reading synchronized modules, and damaging them."""

from pathlib import Path

import hlo_opt
from hlo_opt.analysis.cluster import BARRIER, LABEL, target_of
from hlo_opt.ir import FrozenDict
from hlo_opt.simulate import simulate

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name, file="input"):
    return (EXAMPLES / name / f"{file}.hlo").read_text()


def transformed(passes, text):
    """Without validation, for what is large or meant to have a hazard."""
    module = hlo_opt.parse(text)
    hlo_opt.run_passes(module, passes)
    return module


def marks(instruction):
    return instruction.attrs["frontend_attributes"]


def verdicts(module, **settings):
    """Those of several runs, which take different branches."""
    found = set()
    for seed in range(8):
        report = simulate(module, seed=seed, values=False, **settings)
        found.add(report.verdict)
        if not report.hazard and not report.counts["guessed_choices"]:
            break
    return found


def barrier_places(module):
    """The instruction of the input before which each barrier stands, or its computation."""
    places = []
    for computation in module.computations:
        following = computation.name
        found = []
        for each in reversed(computation.instructions):
            if target_of(each) == BARRIER and not each.name.endswith(".dma"):
                found.append(following)
            elif not target_of(each).startswith("cluster.") or "cluster_site" in marks(each):
                following = each.name
        places += reversed(found)
    return places


def without_each_barrier(module):
    """Copies of `module`, each with one barrier gone from both versions."""
    labels = {marks(each).get(LABEL) for each in module.instructions()} - {None}
    for label in sorted(labels):
        copy = module.clone()
        for computation in copy.computations:
            kept = [each for each in computation.instructions if marks(each).get(LABEL) != label]
            computation.instructions = kept
        yield label, copy


def without_each_wait(module):
    """Copies of `module`, each with one distance, `.src` or `.dst` gone."""
    for number, instruction in enumerate(module.instructions()):
        for key in ("swsb", "swsb_op"):
            words = marks(instruction).get(key, "").split()
            for word in words:
                if "@" in word or (word[0] == "$" and ("." in word or key == "swsb_op")):
                    copy = module.clone()
                    changed = list(copy.instructions())[number]
                    rest = " ".join(other for other in words if other != word)
                    fewer = FrozenDict({**marks(changed), key: rest})
                    changed.attrs = changed.attrs.replace(frontend_attributes=fewer)
                    yield f"{word} of {instruction.name}", copy


def waits(module):
    """What each instruction carries, as `operation waits`, if it carries anything."""
    texts = {
        each.name: " ".join(filter(None, map(marks(each).get, ("swsb_op", "swsb"))))
        for each in module.instructions()
    }
    return {name: text for name, text in texts.items() if text}


def allocated(*lines, header=""):
    """A module from lines of the form `instruction | swsb_reg | swsb | swsb_op`."""
    body = []
    for line in lines:
        instruction, *texts = map(str.strip, line.split("|"))
        pairs = zip(("swsb_reg", "swsb", "swsb_op"), texts, strict=False)
        attributes = ",".join(f'{key}="{text}"' for key, text in pairs if text)
        body.append(instruction + f", frontend_attributes={{{attributes}}}" * bool(attributes))
    return f"HloModule m, is_scheduled=true{header}\nENTRY main {{\n" + "\n".join(body) + "\n}"
