"""The operations: for each a record, a plan, a driver, a fallback and its kernels."""
