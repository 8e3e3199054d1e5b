"""Private: decides from a step's code which of its parts need the rows of the whole batch.

recording.py        traces the step, without running it, and notes where each part begins and ends
row_flow.py         follows the axis of rows through one operation, by operation_kinds.py
judging.py          follows it through the step, and finds the smallest parts that mix rows
"""
