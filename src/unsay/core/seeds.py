"""Named random streams: what one part of a run draws never shifts what another gets."""

import hashlib

import numpy as np


def _digest(seed: int, names: tuple[object, ...]) -> int:
    key = "\x1f".join(map(str, (seed, *names))).encode()
    return int.from_bytes(hashlib.blake2b(key, digest_size=8).digest())


def stream(seed: int, *names: object) -> np.random.Generator:
    return np.random.default_rng(_digest(seed, names))


def uniform(seed: int, *names: object) -> float:
    """One number in [0, 1) that depends on nothing but the seed and the names."""
    return (_digest(seed, names) >> 11) / 2**53
