"""Writes the files in dumps/, and the fuzzer's seeds, with torch.save. Run it from the project's root.

Those that can be read all come to the counts that files_test.cpp expects.
"""

import collections
import fractions
from pathlib import Path

import torch

DUMPS = Path("tests/placement/dumps")
SEEDS = Path("tests/fuzz/corpus/expert_file")

STEPS = torch.tensor(
    [
        [[0, 0, 0, 0], [1, 2, 3, 4], [70000, 0, 300, 8]],
        [[0, 0, 0, 0], [10, 20, 30, 40], [5, 0, 1, 0]],
    ]
)
COUNTS = STEPS.sum(0)
MAP = torch.tensor([[0, 1, 2, 3, 0, 1], [3, 2, 1, 0, 3, 2], [0, 1, 0, 2, 3, 0]])


def by_slot(counts: torch.Tensor) -> torch.Tensor:
    """Each later replica gets a third of what its expert has left."""
    left = counts.clone()
    slots = torch.zeros_like(MAP, dtype=torch.int32)
    for layer, row in enumerate(MAP.tolist()):
        for slot in reversed(range(len(row))):
            taken = int(left[layer, row[slot]]) // (1 if row.index(row[slot]) == slot else 3)
            slots[layer, slot] = taken
            left[layer, row[slot]] -= taken
    return slots


def records(**more: object) -> dict[str, object]:
    passes = [
        {"forward_pass_id": i, "rank": 0, "gatherer_key": "primary", "global_physical_count": by_slot(step)}
        | more
        for i, step in enumerate(STEPS)
    ]
    return {"records": passes, "last_physical_to_logical_map": MAP}


def main() -> None:
    stat = {"rank": 0, "logical_count": STEPS.int(), "average_utilization_rate_over_window": None}
    per_token = records(input_ids=[5, 300, 70000, 2**40], topk_ids_of_layer=torch.full((3, 4, 2), -1))
    wide = torch.full((5, 9, 4), -7)
    wide[1:, 1::3, ::3] = STEPS.permute(2, 1, 0)
    negative = STEPS.clone()
    negative[1, 2, 3] = -4
    not_a_number = COUNTS.float()
    not_a_number[1, 2] = torch.nan
    cycle: list[object] = []
    cycle.append(cycle)

    for name, value in {
        "strided": {"logical_count": wide[1:, 1::3, ::3].permute(2, 1, 0)},
        "float": collections.OrderedDict(logical_count=COUNTS.float(), done=True, rate=0.75),
        "per_pass": records(),
        "per_token": per_token,
        "map": {"physical_to_logical_map": MAP.short()},
        "negative": {"logical_count": negative},
        "nan": {"logical_count": not_a_number},
        "object": {"logical_count": COUNTS, "note": fractions.Fraction(1, 3)},
        "cycle": {"logical_count": cycle},
        "endless": {"logical_count": torch.zeros(1, 1, 1).expand(2**20, 1000, 1000)},
    }.items():
        torch.save(value, DUMPS / f"{name}.pt")
    torch.save({"logical_count": COUNTS.double().tolist()}, DUMPS / "protocol_4.pt", pickle_protocol=4)
    torch.save(stat, DUMPS / "legacy.pt", _use_new_zipfile_serialization=False)

    # From here on, storages are tagged as a GPU's would be.
    torch.serialization.register_package(0, lambda storage: "cuda:3", lambda storage, location: None)
    torch.save(stat, DUMPS / "stat_on_gpu.pt")

    # Checksums would stop nearly every mutation at the door.
    torch.serialization.set_crc32_options(False)
    torch.save(stat, SEEDS / "stat.pt")
    torch.save(per_token, SEEDS / "per_token.pt", pickle_protocol=4)


if __name__ == "__main__":
    main()
