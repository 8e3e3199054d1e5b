"""Private: every change that sparktf makes to Keras and TensorFlow, and why.

steps.py       while a training step is traced or tried, and undone afterwards
legacy.py      the same for tf_keras, and what it needs for as long as a worker lives
adagrad.py     the same, for sparse gradients
tables.py      the same, for tables whose unused rows are updated later
draws.py       the same, for random numbers
elastic.py     the same, for one of Keras's augmentation layers
parts.py, scoring.py  the same, to intercept the calls of layers, losses and metrics
strategies.py  for code that runs under one of TensorFlow's strategies
strategy_input.py  the same, for its distributed datasets
saving.py      while a .keras file is written or read, and for what some versions cannot save
tracing.py     for one thread, while it traces a model to describe or to save it
imports.py     for a process that has imported TensorFlow without Keras
checks.py      tries these, and the names in keras_internals.py, before a fit

They are apart because some processes that need one cannot import what another needs.
"""
