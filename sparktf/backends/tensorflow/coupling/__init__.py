"""Private: decides from a step's code which of its parts need the rows of the whole batch.

recording.py        traces the step, without running it, and notes where each part begins and ends
row_flow.py         follows the axis of rows through one operation, by operation_kinds.py
exchanges.py        does so for the calls that sparktf replaces
gatherings.py       plans how one part would get the whole batch
judging.py          follows the rows through the step, and finds the smallest parts that mix rows

Coupling is read from the code. `coupling/` traces the step at two prime numbers of rows, and never
runs it. Each tensor then has an entry for each row, or is a sum, a mean, the same on all workers,
or mixed. A step is exact if its gradients are those of means, its variables get values that all
workers share, and its metrics gain sums. Where that fails, the layer, loss or metric in which the
trouble began gets the whole batch, and the step is followed again. The last resort is one worker,
so nothing has to be refused. A metric that gets the whole batch keeps the whole state on each
worker.
"""
