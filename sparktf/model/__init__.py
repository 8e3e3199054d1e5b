"""Private: a Keras model as driver and workers both see it."""

KERAS_SUFFIXES = (".keras", ".h5", ".hdf5")
