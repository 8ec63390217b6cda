"""The kernels compile for real cards, with the very arguments that searches launch them with."""

import ast
import os

import pytest
from harness import run_python

SMALLEST_SHARED_MEMORY = 99 * 1024  # for a block, on the cards from Ampere on

# A driver that names a card is enough for Triton to compile. Nothing is launched, so the
# searches find nothing, and they end where they would wait for the card.
SCRIPT = r"""
    import re, types, torch, triton
    from triton.backends.compiler import GPUTarget
    from fastknn._gpu import card

    triton.runtime.driver.set_active(types.SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", ARCHITECTURE, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    ))
    run, found = triton.JITFunction.run, set()

    def compile_only(function, *args, warmup, **options):
        kernel = run(function, *args, warmup=True, **options)
        matrix_instructions = re.findall(r"(\w*mma)\S*\.s32\.s8\.s8", kernel.asm["ptx"])
        found.add((kernel.name, "".join(set(matrix_instructions)), kernel.metadata.shared))

    def stand_in(self, name):
        self.name, self.is_interpreted = name, True
        self.device, self.n_processors = torch.device("cpu"), 1

    def stop(self):
        raise EOFError

    triton.JITFunction.run, card.Card.__init__, card.Card.checkpoint = compile_only, stand_in, stop
    for metric, d, groups in [("euclidean", 1, None), ("inner_product", 256, np.arange(9))]:
        try:
            fastknn.search(np.eye(9, d), metric=metric, groups=groups, device="cuda")
        except EOFError:
            pass
    print(found)
"""


@pytest.mark.parametrize(("architecture", "instruction"), [(80, "mma"), (90, "wgmma")])
def test_the_scan_uses_8_bit_matrix_instructions(architecture, instruction):
    script = SCRIPT.replace("ARCHITECTURE", str(architecture))
    found = ast.literal_eval(run_python(script, env=os.environ | {"TRITON_INTERPRET": "0"}))
    others = {(name, "") for name in ("quantize", "list_rows", "bound_keys", "select")}
    assert {each[:2] for each in found} == {("scan", instruction), *others}
    assert max(shared for *_, shared in found) <= SMALLEST_SHARED_MEMORY
