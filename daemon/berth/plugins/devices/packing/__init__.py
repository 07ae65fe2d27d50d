"""LeastFragmentation: places each pod where it strands the least GPU for the pods likely to follow."""
