"""The public calls, with the signatures of torch.linalg."""
