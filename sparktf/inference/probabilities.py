"""A classifier's scores as Spark ML has them. Logged models get a copy, so it needs only NumPy."""

import numpy as np


def raw_and_probabilities(scores: np.ndarray, logits: bool) -> tuple[np.ndarray, np.ndarray]:
    """One unit gives two classes."""
    if scores.shape[1] == 1 and logits:
        raw = np.hstack([-scores, scores])
        return raw, np.exp(-np.logaddexp(0, -raw))
    if scores.shape[1] == 1:
        scores = np.hstack([1 - scores, scores])
    if not logits:
        return scores, scores
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    return scores, powers / powers.sum(axis=1, keepdims=True)
