"""One launch, in which a matrix stays in registers and shared memory."""
