"""The kernels compile for real cards, with the very arguments that searches launch them with."""

import ast
import os

from harness import run_python

SMALLEST_SHARED_MEMORY = 99 * 1024  # for a block, on the cards from Ampere on

# A driver that names a card is enough for Triton to compile, and nothing is launched. PyTorch's
# "meta" tensors stand in for the card's. They hold no values, so a search fails if it reads one,
# which would make it wait for a card. It ends where it would fetch the candidates.
SCRIPT = r"""
    import re, types, warnings, torch, triton
    from triton.backends.compiler import GPUTarget
    from fastknn._gpu.card import Card

    triton.runtime.driver.set_active(types.SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
        get_current_device=lambda: architecture,
        get_current_stream=lambda device: 0,
    ))
    warnings.filterwarnings("error", module="triton")
    run, found = triton.JITFunction.run, set()

    def compile_only(function, *args, warmup, **options):
        assert all(each.is_meta for each in args if isinstance(each, torch.Tensor))
        kernel = run(function, *args, warmup=True, **options)
        matrix_instructions = "".join({*re.findall(r"(\w*mma)\S*\.s32\.s8\.s8", kernel.asm["ptx"])})
        found.add((kernel.name, architecture, matrix_instructions, kernel.metadata.shared))

    def stand_in(self, name):
        self.name, self.is_interpreted = name, True
        self.device, self.n_processors = torch.device("meta"), 132

    def stop(self, tensor):
        raise EOFError

    class HostGenerator(torch.Generator):
        def __new__(cls, device):
            return super().__new__(cls)

    triton.JITFunction.run, torch.Generator = compile_only, HostGenerator
    Card.__init__, Card.download = stand_in, stop
    restricted = {"metric": "inner_product", "groups": np.arange(9), "mask": np.arange(9) > 0}
    for architecture in 80, 90:
        for d, options in (1, {}), (256, restricted):
            try:
                fastknn.search(np.eye(9, d), device="cuda", **options)
            except EOFError:
                pass
    print(found)
"""


def test_the_screen_uses_8_bit_matrix_instructions():
    found = ast.literal_eval(run_python(SCRIPT, env=os.environ | {"TRITON_INTERPRET": "0"}))
    others = {(name, each, "") for name in ("expand", "estimate") for each in (80, 90)}
    assert {each[:3] for each in found} == {("screen", 80, "mma"), ("screen", 90, "wgmma"), *others}
    assert max(shared for *_, shared in found) <= SMALLEST_SHARED_MEMORY
