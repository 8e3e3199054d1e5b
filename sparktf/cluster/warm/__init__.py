"""Private: a process on each executor that has imported the libraries, and forks the workers.

plan.py       the driver's decision, which tasks take to the executors
client.py     in a task: finds or starts the process, and asks it for a worker
server.py     the process itself
freshness.py  whether what it has imported is still what a new process would import
protocol.py   where a task and the process find each other, and what they say

It only saves time. Whenever it cannot give a worker, the task starts one cold.

Workers are forked. A process that has imported TensorFlow but has run no operation is safe to fork.
Each executor keeps one, and a task hands it the pipes, variables, directory and module path that a
new Python would have started with. Before each fork it checks that a new Python would import the
same files, and makes way for a successor if not. It only saves time: on any doubt the task starts a
new Python.
"""
