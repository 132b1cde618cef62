"""Decoding with multi-head latent attention, at the head sizes of DeepSeek-V2 and V3."""

import math

import torch
from baleen_torch._library import (
    FLOATS,
    INDICES,
    Packed,
    call,
    check,
    check_weight,
    dense,
    find_packed,
    require,
    require_all,
)

LATENT, ROTARY, UNROTATED, VALUE = 512, 64, 128, 128
MOST_HEADS = 128
LARGEST_PAGE = 256
BF16_TOKEN_BYTES = 2 * (LATENT + ROTARY)
FP8_TOKEN_BYTES = LATENT + ROTARY + 16


class LatentAttention(Packed):
    """All of a layer's attention between its down projections and o_proj, on the device of `kv_b_proj`.

    `kv_b_proj` is [heads * 256, 512], in BF16, or in FP8 with a float32 scale for each block of 128 x 128.
    `norm_weight` is kv_a_layernorm's. Rotary pair i is channels 2i and 2i + 1, and turns by position *
    frequencies[i]; YaRN goes into `frequencies`, `softmax_scale` and `rotary_magnitude`.
    """

    def __init__(
        self,
        kv_b_proj: torch.Tensor,
        norm_weight: torch.Tensor,
        frequencies: torch.Tensor,
        softmax_scale: float,
        kv_b_proj_scale: torch.Tensor | None = None,
        norm_eps: float = 1e-6,
        rotary_magnitude: float = 1.0,
    ) -> None:
        device = kv_b_proj.device
        self.heads = len(kv_b_proj) // (UNROTATED + VALUE)
        require(
            1 <= self.heads <= MOST_HEADS, f"kv_b_proj must have 256 rows for each of 1 to {MOST_HEADS} heads"
        )
        check_weight("kv_b_proj", kv_b_proj, kv_b_proj_scale, self.heads * (UNROTATED + VALUE), LATENT)
        check("norm_weight", norm_weight, device, FLOATS, LATENT)
        check("frequencies", frequencies, device, FLOATS, ROTARY // 2)
        require(0 < softmax_scale < math.inf, "softmax_scale must be positive")
        self.tables = [each.detach().float().clone() for each in (norm_weight, frequencies)]
        self.scalars = (float(norm_eps), float(rotary_magnitude), float(softmax_scale))
        super().__init__(device, "pack_latent", [kv_b_proj, kv_b_proj_scale], self.heads)

    def new_cache(self, pages: int, page_size: int = 64, fp8: bool = False) -> torch.Tensor:
        """Whole pages may be copied on one kind of device. A page's order is the kernels' own."""
        token_bytes = FP8_TOKEN_BYTES if fp8 else BF16_TOKEN_BYTES
        return torch.zeros(pages, page_size, token_bytes, dtype=torch.uint8, device=self.device)

    def __call__(
        self,
        queries: torch.Tensor,
        latents: torch.Tensor,
        cache: torch.Tensor,
        block_table: torch.Tensor,
        positions: torch.Tensor,
    ) -> torch.Tensor:
        """Stores every row at its position, and then attends up to there. Returns [rows, heads, 128].

        `queries` is q_b_proj's output, [rows, heads, 192], and `latents` is kv_a_proj_with_mqa's,
        [rows, 576]. `block_table` has each row's pages. Several rows may belong to one request, which is how
        a prompt gets into the cache. A row with a negative position is padding.
        """
        return torch.ops.baleen.mla_decode(queries, latents, cache, block_table, positions, self.handle)


def _output(
    queries: torch.Tensor,
    latents: torch.Tensor,
    cache: torch.Tensor,
    block_table: torch.Tensor,
    positions: torch.Tensor,
    handle: int,
) -> torch.Tensor:
    device = queries.device
    check("queries", queries, device, (torch.bfloat16,), None, None, UNROTATED + ROTARY)
    rows, heads, _ = queries.shape
    check("latents", latents, device, (torch.bfloat16,), rows, LATENT + ROTARY)
    check("cache", cache, device, (torch.uint8,), None, None, None)
    check("block_table", block_table, device, INDICES, rows, None)
    check("positions", positions, device, INDICES, rows)
    return queries.new_empty(rows, heads, VALUE)


def _run(
    queries: torch.Tensor,
    latents: torch.Tensor,
    cache: torch.Tensor,
    block_table: torch.Tensor,
    positions: torch.Tensor,
    handle: int,
) -> torch.Tensor:
    out = _output(queries, latents, cache, block_table, positions, handle)
    layer = find_packed(handle)
    if not isinstance(layer, LatentAttention):
        raise ValueError(f"handle {handle} is not that of a LatentAttention which still exists")
    check("queries", queries, layer.device, (torch.bfloat16,), None, layer.heads, None)
    page_count, page_size, token_bytes = cache.shape
    require(
        token_bytes in (BF16_TOKEN_BYTES, FP8_TOKEN_BYTES)
        and cache.is_contiguous()
        and cache.data_ptr() % 64 == 0,
        "cache must be a tensor from new_cache",
    )
    require(1 <= page_size <= LARGEST_PAGE, f"a page of the cache must hold 1 to {LARGEST_PAGE} tokens")
    require(block_table.numel() < 2**31, "block_table must have fewer than 2**31 entries")
    rows, width = block_table.shape
    if rows == 0:
        return out
    require(width > 0, "block_table must have a column")
    unused = torch.arange(0, width * page_size, page_size, device=layer.device) > positions[:, None]
    require_all(
        (unused | ((block_table >= 0) & (block_table < page_count)))
        & (positions[:, None] < width * page_size),
        f"block_table must have a page, 0 to {page_count - 1}, for every token up to a row's position",
    )
    first_pages = torch.arange(0, rows * width, width, dtype=torch.int32, device=layer.device)
    layout = (
        dense(block_table.masked_fill(unused, 0), torch.int32),
        first_pages,
        dense(positions.clamp(min=-1), torch.int32),
    )
    inputs = (queries.clone(memory_format=torch.contiguous_format), dense(latents, torch.bfloat16), cache)
    sizes = (rows, page_size, page_count, token_bytes == FP8_TOKEN_BYTES)
    call("attend", layer.device, layer.pointer, *inputs, *layout, *layer.tables, out, *sizes, *layer.scalars)
    return out


torch.library.custom_op("baleen::mla_decode", _run, mutates_args=["cache"]).register_fake(_output)
