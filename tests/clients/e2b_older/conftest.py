from e2b_support import own, shared  # noqa: F401
