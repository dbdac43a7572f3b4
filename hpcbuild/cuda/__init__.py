"""CUDA data and rules: SM lists, toolkits, drivers, GPUs, and which compiled code runs on which GPU."""
