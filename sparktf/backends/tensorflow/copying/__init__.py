"""Private: takes the user's model and code to the workers."""
