"""Free text as tokens. Training and every export run the same TensorFlow ops."""

import numpy as np
import tensorflow as tf

from tf_boosted._native.batch import blocks
from tf_boosted.data.columns import Categories, Sets

# All but letters, their marks and digits divides tokens. Persian and Indic words hold joiners.
_DIVIDERS = r"[^\pL\pM\pN\x{200C}\x{200D}]+"
_APOSTROPHE_IN_WORD = r"(\pL)['\x{2019}](\pL)"


def tokenise(texts: tf.Tensor) -> tf.RaggedTensor:
    """The words of each text in a vector, in lower case. Bytes that are no UTF-8 divide them."""
    texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", replacement_char=ord(" "))
    texts = tf.strings.regex_replace(tf.strings.lower(texts, "utf-8"), _APOSTROPHE_IN_WORD, r"\1\2")
    return tf.strings.split(tf.strings.regex_replace(texts, _DIVIDERS, " "))


def _token_sets(texts: list[str]) -> Sets:
    """Each token once a row, so that its count is that of the rows that hold it."""
    known: dict[bytes, int] = {}
    counts, codes = [np.zeros(1, np.int64)], [np.zeros(0, np.int64)]
    for part in blocks(len(texts)):
        with tf.init_scope(), tf.device("/CPU:0"):
            encoded = [text.encode("utf-8", "replace") for text in texts[part]]
            tokens = tokenise(tf.constant(encoded, tf.string))
            words, places = (found.numpy() for found in tf.unique(tokens.values))
            rows = tokens.value_rowids().numpy()
        ids = np.array([known.setdefault(word, len(known)) for word in words], np.int64)
        pairs = np.unique(rows << 32 | ids[places])
        counts.append(np.bincount(pairs >> 32, minlength=len(encoded)))
        codes.append(pairs & 0xFFFFFFFF)
    items = Categories(np.concatenate(codes), [word.decode() for word in known])
    return Sets(np.cumsum(np.concatenate(counts)), items)


def tokens_of(column: Categories) -> Sets:
    if "tokens" not in column.notes:
        column.notes["tokens"] = _token_sets([*column.texts(), ""])  # The last is for code -1.
    return column.notes["tokens"].take(column.codes)
