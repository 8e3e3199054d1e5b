"""Private: locations, file systems and workspaces.

Events go through the store. That needs no open port on the driver, and works on Spark Connect,
where executors cannot reach the client. The store is seldom asked, so nothing urgent depends on it:
a task notices a dead neighbour through a TCP connection, ends by itself, and the driver hears of
that from Spark. Every call goes through `Location`, the one place that retries. What is loaded from
the store is signed with the launch's `Key`, or is a `SealedFile` whose digest came in something
signed.

Only the answer "not found" means that a file is absent. A file is written once, from start to end,
and another process sees all of it or none.
"""
