"""What the backends differ in. The table in docs/pytorch.md is made from this."""

# The shared cases that have no counterpart on PyTorch, and what they need.
ONLY_ON_TENSORFLOW = {
    "attention on text": "TextVectorization",
    "centred words": "TextVectorization",
    "replica context": "tf.distribute",
}
