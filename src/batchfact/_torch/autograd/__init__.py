"""The operators with their derivatives. Complex input is left to torch to differentiate."""
