"""Routed experts, from their inputs to their weighted sum."""

import torch
from baleen_torch._library import (
    BLOCK,
    FLOATS,
    INDICES,
    MOST_PICKS,
    Packed,
    call,
    check,
    check_weight,
    dense,
    find_packed,
    require,
    require_all,
)
from baleen_torch.routing import MOST_EXPERTS


class Experts(Packed):
    """SiLU-gated MLPs, packed on the device that `w1` is on.

    `w1` is [experts, 2 * width, hidden], with the gate's rows first, and `w2` is [experts, hidden, width].
    They are BF16, or FP8 with a float32 scale for each block of 128 x 128. `fp8_activations` rounds the
    inputs of FP8 weights to FP8 too.
    """

    def __init__(
        self,
        w1: torch.Tensor,
        w2: torch.Tensor,
        w1_scale: torch.Tensor | None = None,
        w2_scale: torch.Tensor | None = None,
        fp8_activations: bool = False,
    ) -> None:
        check("w2", w2, w1.device, (w1.dtype,), None, None, None)
        self.count, self.hidden, width = w2.shape
        check_weight("w1", w1, w1_scale, self.count, 2 * width, self.hidden)
        check_weight("w2", w2, w2_scale, self.count, self.hidden, width)
        unit = 32 if w1_scale is None else BLOCK
        require(1 <= self.count <= MOST_EXPERTS, f"w2 must have 1 to {MOST_EXPERTS} experts")
        require(self.hidden > 0 and self.hidden % 32 == 0, "w2's hidden size must be a multiple of 32")
        require(width > 0 and width % unit == 0, f"w2's width must be a multiple of {unit}")
        require(w1_scale is not None or not fp8_activations, "fp8_activations needs FP8 weights")
        self.fp8_activations = fp8_activations
        super().__init__(
            w1.device, "pack_experts", [w1, w1_scale, w2, w2_scale], self.count, self.hidden, width
        )

    def __call__(
        self, hidden_states: torch.Tensor, topk_weights: torch.Tensor, topk_ids: torch.Tensor
    ) -> torch.Tensor:
        """A row's ids are distinct and in any order. An id of -1 is skipped."""
        return torch.ops.baleen.fused_experts(hidden_states, topk_weights, topk_ids, self.handle)


def _output(
    hidden_states: torch.Tensor, topk_weights: torch.Tensor, topk_ids: torch.Tensor, handle: int
) -> torch.Tensor:
    device = hidden_states.device
    check("hidden_states", hidden_states, device, (torch.bfloat16,), None, None)
    check("topk_ids", topk_ids, device, INDICES, hidden_states.size(0), None)
    check("topk_weights", topk_weights, device, FLOATS, *topk_ids.shape)
    require(1 <= topk_ids.size(1) <= MOST_PICKS, f"topk_ids must have 1 to {MOST_PICKS} columns")
    return hidden_states.new_empty(hidden_states.shape)


def _run(
    hidden_states: torch.Tensor, topk_weights: torch.Tensor, topk_ids: torch.Tensor, handle: int
) -> torch.Tensor:
    out = _output(hidden_states, topk_weights, topk_ids, handle)
    experts = find_packed(handle)
    if not isinstance(experts, Experts):
        raise ValueError(f"handle {handle} is not that of an Experts which still exists")
    check("hidden_states", hidden_states, experts.device, (torch.bfloat16,), None, experts.hidden)
    if len(out) == 0:
        return out
    # The sum goes by id, so the order of the picks leaves no trace in its bits.
    ids, order = topk_ids.sort()
    fresh = ids.diff(prepend=ids[:, :1] - 1) > 0
    require_all(
        (ids == -1) | ((ids >= 0) & (ids < experts.count) & fresh),
        f"topk_ids must be -1, or 0 to {experts.count - 1} and distinct in a row",
    )
    inputs = (
        dense(hidden_states, torch.bfloat16),
        dense(ids, torch.int32),
        dense(topk_weights.gather(1, order), torch.float32),
    )
    call("experts", experts.device, experts.pointer, *inputs, out, *ids.shape, experts.fp8_activations)
    return out


torch.library.custom_op("baleen::fused_experts", _run, mutates_args=()).register_fake(_output)
