"""Reads the assembly that the HIP build leaves: check_amd_kernels.py BUILD_FOLDER.

Fails if a kernel spills to memory or has too much static shared memory, or if one that multiplies matrices
has no MFMA instruction. Dynamic shared memory is held to its limit by assertions in the source.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

SHARED_BYTES = 64 * 1024
MULTIPLYING = re.compile(r"portable.*(product|decode|prefill|score|prepare|project|exercise)_kernel")


@dataclass(frozen=True)
class Kernel:
    name: str
    code: str
    fields: dict[str, int]

    def faults(self) -> Iterator[str]:
        if spilled := self.fields["vgpr_spill_count"]:
            yield f"spills {spilled} registers"
        if scratch := self.fields["private_segment_fixed_size"]:
            yield f"keeps {scratch} bytes in scratch memory"
        if (shared := self.fields["group_segment_fixed_size"]) > SHARED_BYTES:
            yield f"has {shared} bytes of shared memory"
        if MULTIPLYING.search(self.name) and "v_mfma_" not in self.code:
            yield "has no MFMA instruction"


def kernels_in(assembly: str) -> Iterator[Kernel]:
    for entry in assembly.partition("amdhsa.kernels:")[2].split("\n  - ")[1:]:
        if name := re.search(r"^    \.name: +(\S+)", entry, re.MULTILINE):
            code = assembly.partition(f"\n{name[1]}:")[2].partition(".Lfunc_end")[0]
            yield Kernel(
                name[1], code, {key: int(value) for key, value in re.findall(r"\.(\w+): +(\d+)\n", entry)}
            )


def main() -> int:
    kernels = [
        kernel for path in Path(sys.argv[1]).rglob("*-gfx942.s") for kernel in kernels_in(path.read_text())
    ]
    faults = [f"{kernel.name} {fault}" for kernel in kernels for fault in kernel.faults()]
    multiplying = sum(bool(MULTIPLYING.search(kernel.name)) for kernel in kernels)
    if multiplying == 0:
        faults.append(f"{sys.argv[1]} holds no assembly of the products")
    print(
        *faults,
        f"gfx942: {len(kernels)} kernels, {multiplying} of them with MFMA, {len(faults)} faults",
        sep="\n",
    )
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
