"""The Vertex AI back end.

Reads are retried for up to ten minutes. The request that creates a job is sent once: if its answer
is lost, the job is looked up by name.
"""
