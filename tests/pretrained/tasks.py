"""KerasHub's tasks with small random backbones, which need no download, and rows for them."""

import io
import string

import keras
import keras_hub
import numpy as np
import sentencepiece
import tensorflow as tf
from keras_hub import models

WORDS = ["the", "a", "film", "plot", "was", "very", "not", "good", "bad", "dull", "long", "and"]
LENGTH = 16


def texts(count, seed=0):
    """Some are empty, and some are longer than the models' limit."""
    random = np.random.default_rng(seed)
    found = [" ".join(random.choice(WORDS, size)) for size in random.integers(0, 18, count)]
    return np.array(found, object)


REVIEWS = {"text": texts(26), "other": texts(26, seed=1), "label": np.arange(26) % 2}
PHOTOS = {
    "image": np.random.default_rng(0).uniform(0, 255, (26, 10, 12, 3)).astype("float32"),
    "label": np.arange(26) % 3,
}


def word_pieces():
    return models.BertTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])


def bert(width=8, vocabulary_size=32):
    keras.utils.set_random_seed(1)
    return models.BertBackbone(vocabulary_size, 1, 2, width, 2 * width, max_sequence_length=LENGTH)


def with_sgd(task, **more):
    """Adam would hide a gradient of the wrong scale."""
    task.compile(optimizer=keras.optimizers.SGD(0.1), **more)
    return task


def text_classifier(lora=False, **sizes):
    preprocessor = models.BertTextClassifierPreprocessor(word_pieces(), sequence_length=LENGTH)
    task = models.BertTextClassifier(bert(**sizes), num_classes=2, preprocessor=preprocessor)
    if lora:
        task.backbone.enable_lora(2)
    return with_sgd(task)


def embedder():
    preprocessor = models.BertTextEmbedderPreprocessor(word_pieces(), sequence_length=LENGTH)
    return models.BertTextEmbedder(bert(), preprocessor=preprocessor)


def masked_lm():
    preprocessor = models.BertMaskedLMPreprocessor(
        word_pieces(), sequence_length=LENGTH, mask_selection_rate=0.4, mask_selection_length=4
    )
    return with_sgd(models.BertMaskedLM(bert(), preprocessor))


def causal_lm():
    merges = ["t h", "th e", "Ġ a", "o o"]
    tokens = ["!", "<|endoftext|>", "Ġ", *string.ascii_lowercase]
    tokens += [each.replace(" ", "") for each in merges]
    tokenizer = models.GPT2Tokenizer({token: at for at, token in enumerate(tokens)}, merges)
    keras.utils.set_random_seed(1)
    backbone = models.GPT2Backbone(len(tokens), 1, 2, 8, 16, max_sequence_length=LENGTH)
    preprocessor = models.GPT2CausalLMPreprocessor(tokenizer, sequence_length=LENGTH)
    return with_sgd(models.GPT2CausalLM(backbone, preprocessor))


def image_classifier():
    keras.utils.set_random_seed(1)
    backbone = models.ResNetBackbone(
        [64], [3], [64], [1], [1], "basic_block", image_shape=(8, 8, 3)
    )
    converter = keras_hub.layers.ResNetImageConverter(image_size=(8, 8), scale=1 / 255)
    preprocessor = models.ResNetImageClassifierPreprocessor(converter)
    return with_sgd(models.ResNetImageClassifier(backbone, 3, preprocessor))


def with_sentence_pieces():
    proto, special = (
        io.BytesIO(),
        {"pad_piece": "<pad>", "bos_piece": "[CLS]", "eos_piece": "[SEP]"},
    )
    ids = {"pad_id": 0, "unk_id": 1, "bos_id": 2, "eos_id": 3, "user_defined_symbols": "[MASK]"}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([" ".join(WORDS)] * 3),
        model_writer=proto,
        **{"vocab_size": 17, "model_type": "WORD", "minloglevel": 2, **special, **ids},
    )
    tokenizer = models.AlbertTokenizer(proto.getvalue())
    keras.utils.set_random_seed(1)
    backbone = models.AlbertBackbone(20, 1, 2, 4, 8, 16, max_sequence_length=LENGTH)
    preprocessor = models.AlbertTextClassifierPreprocessor(tokenizer, sequence_length=LENGTH)
    return with_sgd(models.AlbertTextClassifier(backbone, 2, preprocessor))


def batches(*parts, size=12):
    """As tf.data gives them to a task's own methods."""
    return tf.data.Dataset.from_tensor_slices(parts if len(parts) > 1 else parts[0]).batch(size)


def fitted(task, *parts, **options):
    """The weights and the history of the task's own `fit`."""
    history = task.fit(batches(*parts), epochs=2, shuffle=False, verbose=0, **options)
    return task.get_weights(), history.history
