"""What the engine and the interfaces ask of TensorFlow on the driver."""
