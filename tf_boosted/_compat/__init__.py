"""Ways round Keras and TensorFlow.

Every use of a private name of theirs is here, with a test in test_keras_internals.py.
"""
