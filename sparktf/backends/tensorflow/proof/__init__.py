"""Shows that two objects are the same model, by describing each and comparing the descriptions."""
