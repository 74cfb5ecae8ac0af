"""From TFRecord shards, through a FeatureSpace, to an export that answers the same records."""

import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tf_boosted as tfbt

FEATURES = {
    "age": tf.io.FixedLenFeature([], tf.int64),
    "income": tf.io.FixedLenFeature([], tf.float32),
    "city": tf.io.FixedLenFeature([], tf.string),
    "label": tf.io.FixedLenFeature([], tf.string),
}


def write_shard(path, seed):
    rng = np.random.default_rng(seed)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for _ in range(1000):
            age, income = int(rng.integers(18, 80)), rng.lognormal(10, 0.5)
            city = rng.choice(["Oslo", "Lima", "Pune"])
            buys = income > 22_000 if city == "Oslo" else age < 40
            example = tf.train.Example()
            feature = example.features.feature
            feature["age"].int64_list.value.append(age)
            feature["income"].float_list.value.append(income)
            feature["city"].bytes_list.value.append(city.encode())
            feature["label"].bytes_list.value.append(b"buys" if buys else b"leaves")
            writer.write(example.SerializeToString())


def parse(records):
    features = tf.io.parse_example(records, FEATURES)
    label = features.pop("label")
    return features, label


with tempfile.TemporaryDirectory() as folder:
    shards = [Path(folder, f"part-{number}.tfrecord") for number in range(4)]
    for seed, shard in enumerate(shards):
        write_shard(shard, seed)
    train = tf.data.TFRecordDataset(shards[:3]).batch(500).map(parse)
    test_records = next(iter(tf.data.TFRecordDataset(shards[3:]).batch(1000)))

    space = keras.utils.FeatureSpace(
        {
            "age": "float",
            "income": "float_normalized",
            "city": keras.utils.FeatureSpace.string_categorical(output_mode="int"),
        },
        output_mode="dict",
    )
    space.adapt(train.map(lambda features, label: features))

    model = tfbt.GradientBoostedDecisionTreeClassifier(
        preprocessing=space, categorical_features=["city"], num_trees=50
    )
    model.fit(train, validation_split=0.1)
    model.export(Path(folder, "serving/1"), warmup_data=test_records[:8])

    served = tf.saved_model.load(Path(folder, "serving/1"))
    answers = served.signatures["serving_examples"](examples=test_records)
    accuracy = np.mean(answers["classes"] == parse(test_records)[1])
    print(f"Test accuracy {accuracy:.3f}, from the export")
