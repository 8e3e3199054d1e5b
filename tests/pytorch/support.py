"""What the backends differ in. The table in docs/pytorch.md is made from this."""

# The shared cases that have no counterpart on PyTorch, and what they need.
ONLY_ON_TENSORFLOW = {
    "attention on text": "TextVectorization",
    "centred words": "TextVectorization",
    "replica context": "tf.distribute",
    "synchronized, not exact": "synchronized=True",
}


def table():
    """Each case that is not listed above runs on both backends."""
    needs = sorted(set(ONLY_ON_TENSORFLOW.values()))
    rows = [f"| `{each}` | Yes | No |" for each in needs]
    head = ["| Exactness is tested with | TensorFlow | PyTorch |", "|---|---|---|"]
    both = "| Layers, losses, metrics, optimizers and `train_step`, also your own | Yes | Yes |"
    return "\n".join([*head, both, *rows, "| `torch.nn.Module`, `torch.optim` | No | Yes |"])
