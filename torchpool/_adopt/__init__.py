"""The ways to put torchpool under a program that was written for torch's pooling."""
