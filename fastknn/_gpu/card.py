"""A CUDA device, or the CPU standing in for one under Triton's interpreter."""

import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
import triton

from .._data.table import Array

OLDEST_ARCHITECTURE = 8  # Ampere: Triton has no 8-bit matrix instructions for older cards.
INTERPRETED_BYTES = 2**30  # the memory of the interpreter's imagined card

# The interpreter keeps global state, and on a card the launches of two threads would only mingle.
_launching = threading.RLock()


class Card:
    def __init__(self, name: str) -> None:
        self.name, self.is_interpreted = name, bool(triton.knobs.runtime.interpret)
        self.device, self.n_processors = torch.device("cpu"), 2
        if self.is_interpreted:
            return
        number, n_cards = torch.device(name).index, torch.cuda.device_count()
        if not (torch.version.cuda and torch.cuda.is_available()):
            cause = "finds no NVIDIA card" if torch.version.cuda else "was built without CUDA"
            raise RuntimeError(
                f"device={name!r} needs a GPU, but PyTorch {torch.__version__} {cause}"
            )
        if number is not None and number >= n_cards:
            raise RuntimeError(
                f"there is no device {name!r}: PyTorch finds {n_cards}, numbered from 0"
            )
        self.device = torch.device(
            "cuda", torch.cuda.current_device() if number is None else number
        )
        found = torch.cuda.get_device_properties(self.device)
        if found.major < OLDEST_ARCHITECTURE:
            raise RuntimeError(
                f"device={name!r} is a {found.name}, of compute capability {found.major}."
                f"{found.minor}; fastknn needs {OLDEST_ARCHITECTURE}.0 (Ampere) or later"
            )
        self.n_processors = found.multi_processor_count

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """All work on the card is started inside this, on one stream whatever the thread."""
        try:
            with _launching, ExitStack() as stack:
                if self.is_interpreted:  # It computes with NumPy, which warns of infinities.
                    stack.enter_context(np.errstate(all="ignore"))
                else:
                    stack.enter_context(torch.cuda.device(self.device))
                    stack.enter_context(torch.cuda.stream(torch.cuda.default_stream()))
                yield
        except RuntimeError as error:
            # PyTorch's allocator, the driver, Triton and cuBLAS share no narrower type.
            if not any(words in str(error) for words in ("out of memory", "ALLOC_FAILED")):
                raise
            traceback.clear_frames(error.__traceback__)  # They hold tensors.
            raise self.out_of_memory() from None

    def out_of_memory(self) -> MemoryError:
        return MemoryError(
            f"device {self.name!r} has too little free memory; free some and search again, "
            "or leave out `device`"
        )

    def free_bytes(self) -> int:
        """That includes what PyTorch has cached for reuse."""
        if self.is_interpreted:
            return INTERPRETED_BYTES
        cached = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        return int(torch.cuda.mem_get_info()[0] + cached)

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def staging(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """Memory on the host that the card copies to or from while the CPU goes on."""
        return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=not self.is_interpreted)

    def send(self, staged: torch.Tensor) -> torch.Tensor:
        """PyTorch does not hand out that memory again until the copy is complete."""
        return staged.to(self.device, non_blocking=True)

    def upload(self, array: Array) -> torch.Tensor:
        staged = self.staging(*array.shape, dtype=getattr(torch, array.dtype.name))
        staged.numpy()[...] = array
        return self.send(staged)

    def download(self, tensor: torch.Tensor) -> Array:
        """The copy is complete only after a later `checkpoint` has been waited for."""
        copy = self.staging(*tensor.shape, dtype=tensor.dtype).copy_(tensor, non_blocking=True)
        return np.asarray(copy)

    def checkpoint(self) -> Callable[[], None]:
        """A function that sleeps until the card has done all that it has been given so far."""
        if self.is_interpreted:
            return lambda: None
        event = torch.cuda.Event(blocking=True)
        event.record()
        return lambda: event.synchronize()
