"""Biased grouped top-k."""

import torch
from baleen_torch._library import FLOATS, MOST_PICKS, call, check, dense, require

MOST_EXPERTS = 1024
MOST_GROUPS = 32


def _outputs(
    gating_output: torch.Tensor,
    e_score_correction_bias: torch.Tensor | None,
    topk: int,
    num_expert_group: int,
    topk_group: int,
    scoring_func: str,
    renormalize: bool,
    routed_scaling_factor: float,
) -> tuple[torch.Tensor, torch.Tensor]:
    check("gating_output", gating_output, gating_output.device, FLOATS, None, None)
    rows, experts = gating_output.shape
    require(
        scoring_func in ("softmax", "sigmoid"),
        f"scoring_func must be softmax or sigmoid, not {scoring_func!r}",
    )
    require(experts <= MOST_EXPERTS, f"gating_output may have up to {MOST_EXPERTS} experts")
    require(
        1 <= num_expert_group <= MOST_GROUPS and experts % num_expert_group == 0,
        f"num_expert_group must be 1 to {MOST_GROUPS}, and divide the experts",
    )
    require(1 <= topk_group <= num_expert_group, "topk_group must be 1 to num_expert_group")
    require(
        1 <= topk <= MOST_PICKS and topk * num_expert_group <= experts * topk_group,
        f"topk must be 1 to {MOST_PICKS}, and no more than the experts of topk_group groups",
    )
    if e_score_correction_bias is not None:
        check("e_score_correction_bias", e_score_correction_bias, gating_output.device, FLOATS, experts)
        require(
            num_expert_group == 1 or experts > num_expert_group,
            "with a bias, num_expert_group must leave two experts in a group",
        )
    weights = gating_output.new_empty(rows, topk, dtype=torch.float32)
    return weights, torch.empty_like(weights, dtype=torch.int32)


def _route(
    gating_output: torch.Tensor,
    e_score_correction_bias: torch.Tensor | None,
    topk: int,
    num_expert_group: int,
    topk_group: int,
    scoring_func: str,
    renormalize: bool,
    routed_scaling_factor: float,
) -> tuple[torch.Tensor, torch.Tensor]:
    bias, counts = e_score_correction_bias, (topk, num_expert_group, topk_group)
    weights, ids = _outputs(gating_output, bias, *counts, scoring_func, renormalize, routed_scaling_factor)
    logits = dense(gating_output, torch.float32)
    bias = None if bias is None else dense(bias, torch.float32)
    zeros = ids.new_zeros(len(ids))
    rule = (scoring_func == "sigmoid", renormalize, float(routed_scaling_factor))
    call("route", logits.device, logits, bias, zeros, ids, weights, *logits.shape, *counts, *rule)
    return weights, ids


torch.library.custom_op("baleen::grouped_topk", _route, mutates_args=()).register_fake(_outputs)


def grouped_topk(
    hidden_states: torch.Tensor,
    gating_output: torch.Tensor,
    topk: int,
    renormalize: bool,
    num_expert_group: int = 0,
    topk_group: int = 0,
    scoring_func: str = "softmax",
    routed_scaling_factor: float = 1.0,
    e_score_correction_bias: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Stands in for vLLM's. Returns float32 weights, and int32 ids in ascending order."""
    require(len(hidden_states) == len(gating_output), "hidden_states must have as many rows as gating_output")
    if num_expert_group == 0 and topk_group == 0:
        num_expert_group = topk_group = 1
    weights, ids = torch.ops.baleen.grouped_topk(
        gating_output,
        e_score_correction_bias,
        topk,
        num_expert_group,
        topk_group,
        scoring_func,
        renormalize,
        routed_scaling_factor,
    )
    return weights, ids
