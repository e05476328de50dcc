"""Compile the kernels for real cards, which needs no driver, and print a line for each."""

TYPES = {"queries": "*fp16", "points": "*fp16", "passed": "*i8"}
TYPES |= dict.fromkeys(("halves", "minima", "cutoffs"), "*fp32")
TYPES |= dict.fromkeys(("least", "greatest", "low", "high"), "*i32") | {"pairs": "*i64"}


def build(kernel, capability, **given):
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    names = kernel.arg_names
    constants = {name: value for name, value in given.items() if name in names}
    signature = {n: "constexpr" if n in constants else TYPES.get(n, "i32") for n in names}
    aligned = {(i,): [["tt.divisibility", 16]] for i, name in enumerate(names) if name in TYPES}
    source = ASTSource(kernel, signature, constants, aligned)
    return triton.compile(source, GPUTarget("cuda", capability, 32), kernels.LAUNCH)


if __name__ == "__main__":
    from nearwise.search.gpu import kernels

    sizes = {name: getattr(kernels, name) for name in ("QUERIES", "LANES", "CELLS")}
    ones = {"tiles": 1, "depth": 1, "count": 1}  # Triton makes a constant of any 1 that is passed
    for capability, width, step, excluding, extra in [
        (90, 16, 16, False, ones),
        (90, 128, 128, False, {}),
        (90, 320, 64, True, {}),
        (80, 128, 128, True, {}),
    ]:
        for kernel in (kernels.group_minima, kernels.open_groups):
            given = sizes | extra | {"WIDTH": width, "STEP": step, "EXCLUDING": excluding}
            built = build(kernel, capability, **given)
            print(kernel.__name__, "mma" in built.asm["ptx"], built.metadata.shared)
