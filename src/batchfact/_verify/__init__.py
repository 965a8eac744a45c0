"""What right means: for each operation its input families, contracts and hard inputs."""
