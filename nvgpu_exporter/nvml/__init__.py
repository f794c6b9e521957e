"""Reading GPUs through pynvml. Runs only in the worker, since any call can hang or crash."""
