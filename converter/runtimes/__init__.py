"""LiteRT and the other runtimes, run in a child process because a faulty file can abort them."""
