"""eigh of matrices that no one block can hold, as a sequence of launches."""
