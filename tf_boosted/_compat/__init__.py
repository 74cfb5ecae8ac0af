"""Every use of a private Keras or TensorFlow name. Each has a test in test_keras_internals.py."""
