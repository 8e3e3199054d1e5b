"""Private: every change that sparktf makes to Keras and TensorFlow, and why.

steps.py       while a training step is traced or tried, and undone afterwards
strategies.py  for code that runs under one of TensorFlow's strategies
saving.py      so that Keras can save beside NumPy 1
imports.py     for a process that has imported TensorFlow without Keras

They are apart because some processes that need one cannot import what another needs.
"""
