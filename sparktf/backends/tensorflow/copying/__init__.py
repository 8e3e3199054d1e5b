"""Private: takes the user's model and code to the workers.

The user's object is the reference. A config holds only what `get_config` returns, so the model,
`preprocess` and the callbacks travel as one `Snapshot`: a pickle of each object's attributes, with
the user's code by value. `proof/` traces the steps of the original and of the copy, and gives each
operation a digest of its type, settings and inputs. Floats are compared by a sketch, which allows
for another processor's rounding. Tracing builds things, so a `Memento` puts the user's objects back
afterwards. A snapshot is tied to its versions, so saving writes a `.keras` file, and keeps the
snapshot only if a copy from that file differs.
"""
