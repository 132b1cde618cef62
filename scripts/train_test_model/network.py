"""DeepSeek-V3's forward pass, over weights that have a checkpoint's names."""

import json
import math

from tasks import ROOT
from torch.nn import functional

import torch

FOLDER = ROOT / "models/test-model"
CONFIG = json.loads((FOLDER / "config.json").read_text())
HIDDEN, HEADS, LAYERS = CONFIG["hidden_size"], CONFIG["num_attention_heads"], CONFIG["num_hidden_layers"]
EXPERTS, WIDTH = CONFIG["n_routed_experts"], CONFIG["moe_intermediate_size"]
LATENT, PLAIN, ROTARY = CONFIG["kv_lora_rank"], CONFIG["qk_nope_head_dim"], CONFIG["qk_rope_head_dim"]
DRAFT = f"model.layers.{LAYERS}."
BIAS = "mlp.gate.e_score_correction_bias"
PROBE = "probe"  # is not part of the checkpoint
FP8_MAX = 448

Weights = dict[str, torch.Tensor]


def is_fp8(name: str) -> bool:
    return "_proj" in name and "eh_proj" not in name


def initial_weights() -> Weights:
    """A layer's routed experts are stacked. The embedding is small, so that the model must rely on them."""
    vocabulary, rank = CONFIG["vocab_size"], CONFIG["q_lora_rank"]
    mlp = {"gate_proj": (WIDTH, HIDDEN), "up_proj": (WIDTH, HIDDEN), "down_proj": (HIDDEN, WIDTH)}
    layer = {
        "input_layernorm": (HIDDEN,),
        "self_attn.q_a_proj": (rank, HIDDEN),
        "self_attn.q_a_layernorm": (rank,),
        "self_attn.q_b_proj": (HEADS * (PLAIN + ROTARY), rank),
        "self_attn.kv_a_proj_with_mqa": (LATENT + ROTARY, HIDDEN),
        "self_attn.kv_a_layernorm": (LATENT,),
        "self_attn.kv_b_proj": (HEADS * 2 * PLAIN, LATENT),
        "self_attn.o_proj": (HIDDEN, HEADS * PLAIN),
        "post_attention_layernorm": (HIDDEN,),
        "mlp.gate": (EXPERTS, HIDDEN),
        **{f"mlp.shared_experts.{name}": shape for name, shape in mlp.items()},
        **{f"mlp.experts.{name}": (EXPERTS, *shape) for name, shape in mlp.items()},
    }
    shapes = {
        "model.embed_tokens": (vocabulary, HIDDEN),
        "lm_head": (vocabulary, HIDDEN),
        PROBE: (vocabulary, HIDDEN),
        f"{DRAFT}eh_proj": (HIDDEN, 2 * HIDDEN),
        **dict.fromkeys(
            ["model.norm", f"{DRAFT}enorm", f"{DRAFT}hnorm", f"{DRAFT}shared_head.norm"], (HIDDEN,)
        ),
        **{f"model.layers.{i}.{name}": shape for i in range(LAYERS + 1) for name, shape in layer.items()},
    }
    weights = {f"model.layers.{i}.{BIAS}": torch.zeros(EXPERTS) for i in range(LAYERS + 1)}
    for name, shape in shapes.items():
        gain = 0.2 if name.endswith(("o_proj", "shared_experts.down_proj")) else 1
        values = torch.randn(shape) * gain / math.sqrt(shape[-1])
        weights[f"{name}.weight"] = torch.ones(shape) if len(shape) == 1 else values
    weights["model.embed_tokens.weight"] *= 3
    return weights


def through_fp8(values: torch.Tensor) -> torch.Tensor:
    """Rounds as FP8 does, to four significant bits, and lets the gradient pass."""
    with torch.no_grad():
        scale = values.abs().amax(-1, keepdim=True).clamp(min=1e-12) / FP8_MAX
        error = (values / scale).clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn).to(
            values.dtype
        ) * scale - values
    return values + error


def yarn() -> tuple[torch.Tensor, float]:
    """The rotary frequencies, and the softmax's scale."""
    scaling, theta = CONFIG["rope_scaling"], CONFIG["rope_theta"]
    low, high = (
        ROTARY
        / 2
        * math.log(scaling["original_max_position_embeddings"] / (2 * math.pi * scaling[beta]), theta)
        for beta in ("beta_fast", "beta_slow")
    )
    pairs = torch.arange(ROTARY // 2)
    blend = ((pairs - math.floor(low)) / (math.ceil(high) - math.floor(low))).clamp(0, 1)
    frequencies = theta ** (-2 * pairs / ROTARY) * (1 - blend + blend / scaling["factor"])
    return frequencies, (1 + 0.1 * math.log(scaling["factor"])) ** 2 / math.sqrt(PLAIN + ROTARY)


FREQUENCIES, SOFTMAX_SCALE = yarn()


class Pass:
    """One batch. `key_bias` is added to each key's scores. `loads` gets each router's picks, by its bias."""

    def __init__(
        self, weights: Weights, positions: torch.Tensor, key_bias: torch.Tensor | None, fp8: bool
    ) -> None:
        self.weights = weights
        self.loads: Weights = {}
        self.round = through_fp8 if fp8 else lambda values: values
        angles = positions[..., None, None] * FREQUENCIES.to(positions.device)
        self.turns = torch.polar(torch.ones_like(angles), angles)
        self.mask = None
        if key_bias is not None:
            future = torch.full([positions.shape[1]] * 2, -math.inf, device=positions.device).triu(1)
            self.mask = future + key_bias[:, None, None]

    def weight(self, name: str) -> torch.Tensor:
        values = self.weights[f"{name}.weight"]
        return self.round(values) if is_fp8(name) else values

    def linear(self, name: str, rows: torch.Tensor) -> torch.Tensor:
        return functional.linear(self.round(rows) if is_fp8(name) else rows, self.weight(name))

    def norm(self, name: str, rows: torch.Tensor) -> torch.Tensor:
        return functional.rms_norm(rows.float(), rows.shape[-1:], self.weight(name), CONFIG["rms_norm_eps"])

    def rotate(self, heads: torch.Tensor) -> torch.Tensor:
        pairs = torch.view_as_complex(heads.float().contiguous().unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * self.turns).flatten(-2).to(heads.dtype)

    def attend(self, prefix: str, rows: torch.Tensor) -> torch.Tensor:
        queries = self.norm(f"{prefix}q_a_layernorm", self.linear(f"{prefix}q_a_proj", rows))
        queries = self.linear(f"{prefix}q_b_proj", queries).unflatten(-1, (HEADS, -1))
        latents, shared_key = self.linear(f"{prefix}kv_a_proj_with_mqa", rows).split([LATENT, ROTARY], -1)
        expanded = self.linear(f"{prefix}kv_b_proj", self.norm(f"{prefix}kv_a_layernorm", latents))
        keys, values = expanded.unflatten(-1, (HEADS, -1)).split(PLAIN, -1)
        queries = torch.cat([queries[..., :PLAIN], self.rotate(queries[..., PLAIN:])], -1)
        keys = torch.cat([keys, self.rotate(shared_key[:, :, None]).expand(-1, -1, HEADS, -1)], -1)
        values = functional.pad(values, (0, ROTARY))  # the fast kernels want one size
        mixed = functional.scaled_dot_product_attention(
            *(each.transpose(1, 2) for each in (queries, keys, values)),
            attn_mask=self.mask,
            is_causal=self.mask is None,
            scale=SOFTMAX_SCALE,
        )
        return self.linear(f"{prefix}o_proj", mixed[..., :PLAIN].transpose(1, 2).flatten(-2))

    def route(self, prefix: str, rows: torch.Tensor) -> torch.Tensor:
        """Every expert's weight, which is zero for most."""
        scores = self.linear(f"{prefix}mlp.gate", rows).float().sigmoid()
        choices = (scores.detach() + self.weights[prefix + BIAS]).unflatten(-1, (CONFIG["n_group"], -1))
        best = choices.amax(-1, keepdim=True)
        groups = best + choices.masked_fill(choices == best, -1e4).amax(-1, keepdim=True)
        dropped = (groups < groups.transpose(-1, -2)).sum(-1, keepdim=True) >= CONFIG["topk_group"]
        picks = (
            choices.masked_fill(dropped, -math.inf).flatten(-2).topk(CONFIG["num_experts_per_tok"]).indices
        )
        picked = torch.zeros_like(scores).scatter(-1, picks, 1)
        self.loads[prefix + BIAS] = picked.sum((0, 1))
        return functional.normalize(scores * picked, p=1, dim=-1) * CONFIG["routed_scaling_factor"]

    def experts(self, prefix: str, rows: torch.Tensor) -> torch.Tensor:
        """They are so narrow that it is quickest to run them all, as one MLP with the shared one last."""
        gate, up, down = (
            torch.cat(
                [
                    self.weight(f"{prefix}mlp.experts.{name}"),
                    self.weight(f"{prefix}mlp.shared_experts.{name}")[None],
                ]
            )
            for name in ("gate_proj", "up_proj", "down_proj")
        )
        shares = functional.pad(self.route(prefix, rows), (0, 1), value=1)
        rows = self.round(rows)
        inner = functional.silu(rows @ gate.flatten(0, 1).T) * (rows @ up.flatten(0, 1).T)
        inner = inner.unflatten(-1, (-1, WIDTH)) * shares[..., None].to(inner.dtype)
        return inner.flatten(-2) @ down.transpose(1, 2).flatten(0, 1)

    def layer(self, prefix: str, rows: torch.Tensor) -> torch.Tensor:
        rows = rows + self.attend(f"{prefix}self_attn.", self.norm(f"{prefix}input_layernorm", rows))
        return rows + self.experts(prefix, self.norm(f"{prefix}post_attention_layernorm", rows))

    def logits(self, tokens: torch.Tensor) -> list[torch.Tensor]:
        """For the next token, the one after (by the draft layer) and the one before (by the first)."""
        embedded = functional.embedding(tokens, self.weight("model.embed_tokens"))
        rows = self.layer("model.layers.0.", embedded)
        probed = self.linear(PROBE, functional.rms_norm(rows, [HIDDEN]))
        for index in range(1, LAYERS):
            rows = self.layer(f"model.layers.{index}.", rows)
        final = self.norm("model.norm", rows)
        joined = [self.norm(f"{DRAFT}enorm", embedded.roll(-1, 1)), self.norm(f"{DRAFT}hnorm", final)]
        drafted = self.layer(DRAFT, self.linear(f"{DRAFT}eh_proj", torch.cat(joined, -1)).float())
        heads = [
            self.linear("lm_head", each) for each in (final, self.norm(f"{DRAFT}shared_head.norm", drafted))
        ]
        return [*heads, probed]
