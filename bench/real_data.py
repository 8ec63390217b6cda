"""Images, descriptors and embeddings, on which the pruned scan skips most of the work."""

from . import datasets as ds
from .targets import FAISS, held_to, single

CASES = [
    single("pruned-fashion", ds.fashion, (60_000, 5000), FAISS, 18),
    single("pruned-fashion50", ds.fashion50, (60_000, 10_000), FAISS, 14),
    single("pruned-minilm", ds.minilm, (112_000, 5000), FAISS, 7.5, metric="cosine"),
    single("pruned-descriptors", ds.descriptors, (250_000, 5000), FAISS, 8.5),
]

TABLES = {"Real data": CASES, "Real data at level avx2": held_to("avx2", CASES, 2)}
