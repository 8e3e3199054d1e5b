"""Private: the driver's side of training and evaluation, shared by every interface."""
