"""Makes a quantized checkpoint one that transformers runs in fp32.

Codes are unpacked by the libraries that define their packing, so that baleen is not its own judge.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from compressed_tensors.compressors.pack_quantized.helpers import unpack_from_int32
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import torch

FP8_BLOCK = 128
GROUP = 32

Gating = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def widen_fp8(codes: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    """Indexes the scales by row and column. transformers infers a block size, wrongly for partial blocks."""
    rows, cols = (torch.arange(size) // FP8_BLOCK for size in codes.shape)
    return codes.float() * scales.float()[rows[:, None], cols[None, :]]


def widen_int4(words: torch.Tensor, scales: torch.Tensor, shape: torch.Tensor) -> torch.Tensor:
    codes = unpack_from_int32(words, 4, torch.Size(shape.tolist()))
    return codes.float() * scales.float().repeat_interleave(GROUP, dim=1)


def widen_mxfp4(pairs: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    blocks = pairs.view(torch.uint8).reshape(1, *scales.shape, GROUP // 2)
    return convert_moe_packed_tensors(blocks, scales.view(torch.uint8)[None], dtype=torch.float32)[0].T


def take_weight(tensors: dict[str, torch.Tensor], scales_name: str) -> torch.Tensor:
    """Removes the tensors of the weight that has these scales, and returns its values."""
    module, _, suffix = scales_name.rpartition(".")
    scales = tensors.pop(scales_name)
    packed = f"{module}.weight_packed"
    codes = tensors.pop(packed if packed in tensors else f"{module}.weight")
    if codes.dtype == torch.float8_e4m3fn:
        return widen_fp8(codes, scales)
    if codes.dtype == torch.int32:
        return widen_int4(codes, scales, tensors.pop(f"{module}.weight_shape"))
    if codes.dtype == torch.int8 and suffix == "weight_scale":
        return codes.float() * scales
    return widen_mxfp4(codes, scales)


def take_gating(config: dict[str, Any]) -> Gating | None:
    """Removes the keys of a gating that transformers' V3 lacks."""
    if limit := config.pop("swiglu_limit", None):
        return lambda gate, up: torch.nn.functional.silu(gate.clamp(max=limit)) * up.clamp(-limit, limit)
    if config["hidden_act"] == "situ":
        config["hidden_act"] = "silu"
        beta, linear = config.pop("activation_situ_beta"), config.pop("activation_situ_linear_beta")
        return lambda gate, up: beta * (gate / beta).tanh() * gate.sigmoid() * linear * (up / linear).tanh()
    return None


def widen_checkpoint(folder: Path) -> Gating | None:
    """Rewrites a checkpoint as one plain file of the same text model. Returns any gating that it loses."""
    config = json.loads((folder / "config.json").read_text())
    config = config.get("text_config", config)
    if config["model_type"] == "kimi_k2":
        config["model_type"] = "deepseek_v3"
    config.pop("quantization_config", None)
    config.pop("expert_dtype", None)
    gating = take_gating(config) if config["model_type"] == "deepseek_v3" else None
    tensors = {}
    for shard in sorted(folder.glob("*.safetensors")):
        for name, tensor in load_file(shard).items():
            tensors[name.removeprefix("language_model.")] = tensor.clone()
        shard.unlink()
    for stack in [name.removesuffix("_blocks") for name in tensors if name.endswith("_blocks")]:
        blocks, scales = tensors.pop(f"{stack}_blocks"), tensors.pop(f"{stack}_scales")
        tensors[stack] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).contiguous()
    for name in [name for name in tensors if name.endswith((".weight_scale_inv", ".weight_scale", ".scale"))]:
        weight = take_weight(tensors, name)
        tensors[name.rpartition(".")[0] + ".weight"] = weight.contiguous()
    (folder / "model.safetensors.index.json").unlink()
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))
    return gating


def apply_gating(model: torch.nn.Module, gating: Gating) -> None:
    """Makes every MLP of a V3 model, dense, shared or routed, join its gate and up projection in this way."""

    class Gate:
        """transformers computes act_fn(gate) * up, and this waits for the second factor."""

        def __init__(self, gate: torch.Tensor) -> None:
            self.gate = gate

        def __mul__(self, up: torch.Tensor) -> torch.Tensor:
            return gating(self.gate, up)

    for module in [module for module in model.modules() if hasattr(module, "act_fn")]:
        del module.act_fn
        module.act_fn = Gate
