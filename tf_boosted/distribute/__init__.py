"""Training under a `tf.distribute` strategy."""
