"""Vector building blocks for kernels. They know nothing of neighbours.

`emitter` declares kernels and writes LLVM vector code. With it, `vectors` has masks and
compression, `networks` sorts short runs, and `order_statistics` finds a value by its rank.
"""
