"""What the engine and the interfaces ask of PyTorch on the driver."""
