"""Images, descriptors and embeddings, on which the pruned scan skips most of the work."""

from functools import partial

from . import datasets as ds
from .targets import FAISS, held_to, single

pruned = partial(single, target_with_build=2.5, seconds=1.5)
CASES = [
    pruned("pruned-fashion", ds.fashion, (60_000, 5000), FAISS, 18),
    pruned("pruned-fashion50", ds.fashion50, (60_000, 10_000), FAISS, 14),
    pruned("pruned-minilm", ds.minilm, (112_000, 5000), FAISS, 7.5, metric="cosine"),
    pruned("pruned-descriptors", ds.descriptors, (250_000, 5000), FAISS, 8.5),
]

TABLES = {"Real data": CASES, "Real data at level avx2": held_to("avx2", CASES, 2)}
