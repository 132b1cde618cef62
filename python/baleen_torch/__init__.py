"""Importing this registers torch.ops.baleen: grouped_topk, fused_experts and mla_decode."""

from baleen_torch.attention import LatentAttention
from baleen_torch.experts import Experts
from baleen_torch.routing import grouped_topk

__all__ = ["Experts", "LatentAttention", "grouped_topk"]
