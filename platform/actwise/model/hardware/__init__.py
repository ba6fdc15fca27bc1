"""What a device can do, and how a step is fitted to it: precision, memory and kernels."""
