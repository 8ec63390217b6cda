# The module `kernel`, which setup.py translates once and compiles for each level.
include "../kernel.pxi"
