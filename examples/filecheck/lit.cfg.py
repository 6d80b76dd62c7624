"""Run with `lit examples/filecheck`."""

import os

import lit.formats

config = globals()["config"]  # lit puts it there
config.name = "hlo-opt"
config.suffixes = [".hlo"]
config.test_format = lit.formats.ShTest()
config.environment["PATH"] = os.environ["PATH"]
# The FileCheck of the filecheck package. Leave this out to use LLVM's.
config.substitutions.append(("FileCheck", "filecheck"))
