"""Updates a large table at the cost of the rows that a batch uses, and gives Keras's result.

table.py       one table, whose unused rows fall behind and catch up when they are next used
optimizers.py  which of Keras's optimizers allow that, and where they keep their state
applying.py    sends a table's gradient through the optimizer's own `apply`, without the table
readers.py     finds the operations of a traced step that would see rows that are behind
tables.py      chooses a model's lazy tables, and is what the loop talks to
"""
