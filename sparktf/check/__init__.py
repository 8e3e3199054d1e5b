"""`python -m sparktf.check` and `sparktf.check_cluster`. The modules in here are private."""
