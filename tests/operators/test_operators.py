"""The installed baleen_torch against plain PyTorch in float64, on the CPU and on a GPU if there is one."""

import copy
import gc
import inspect
import os

import pytest
from baleen_torch import Experts, LatentAttention, grouped_topk

import torch

OPS = torch.ops.baleen


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    torch.manual_seed(0)
    torch.compiler.reset()
    return request.param


def random(device, *shape, scale=1.0):
    return (torch.randn(*shape) * scale).bfloat16().to(device)


def random_weight(device, fp8, *shape):
    """As it is stored, its scales, and its values."""
    if not fp8:
        stored = random(device, *shape, scale=shape[-1] ** -0.5)
        return stored, None, stored.double()
    stored = torch.randn(*shape).to(torch.float8_e4m3fn).to(device)
    scales = ((torch.rand(*shape[:-2], shape[-2] // 128, shape[-1] // 128) + 0.5) * shape[-1] ** -0.5).to(
        device
    )
    return stored, scales, stored.double() * scales.repeat_interleave(128, -1).repeat_interleave(128, -2)


def error_of(got, expected):
    return ((got.double() - expected).norm() / expected.norm()).item()


def plain_routing(logits, bias, picks, groups, kept, scoring, renormalize, scale):
    scores = logits.double().sigmoid() if scoring == "sigmoid" else logits.double().softmax(-1)
    choices = (scores if bias is None else scores + bias).unflatten(1, (groups, -1))
    merits = choices.topk(1 if bias is None else 2).values.sum(-1)
    dropped = merits < merits.topk(kept).values[:, -1:]
    ids = choices.masked_fill(dropped[..., None], -torch.inf).flatten(1).topk(picks).indices.sort().values
    weights = scores.gather(1, ids)
    return scale * weights / (weights.sum(1, keepdim=True) if renormalize else 1), ids


@pytest.mark.parametrize("scoring", ["softmax", "sigmoid"])
@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize(
    ("experts", "picks", "groups", "kept"), [(256, 8, 8, 4), (160, 6, 8, 3), (384, 8, 1, 1)]
)
@pytest.mark.parametrize(("renormalize", "scale"), [(True, 2.5), (False, 1)])
def test_routing_honours_every_argument(
    device, scoring, biased, experts, picks, groups, kept, renormalize, scale
):
    logits = torch.randn(experts, 67).to(device).T
    bias = (torch.randn(experts) * 0.1).to(device) if biased else None
    weights, ids = grouped_topk(logits, logits, picks, renormalize, groups, kept, scoring, scale, bias)
    expected_weights, expected_ids = plain_routing(
        logits, bias, picks, groups, kept, scoring, renormalize, scale
    )
    torch.testing.assert_close(ids, expected_ids.int())
    torch.testing.assert_close(weights, expected_weights.float())


def test_routing_has_the_signature_of_vllm():
    parameters = inspect.signature(grouped_topk).parameters
    assert list(parameters)[:4] == ["hidden_states", "gating_output", "topk", "renormalize"]
    assert [(name, each.default) for name, each in parameters.items()][4:] == [
        ("num_expert_group", 0),
        ("topk_group", 0),
        ("scoring_func", "softmax"),
        ("routed_scaling_factor", 1.0),
        ("e_score_correction_bias", None),
    ]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("scoring_func", "relu"),
        ("topk", 0),
        ("topk", 9),
        ("num_expert_group", 5),
        ("num_expert_group", 0),
        ("topk_group", 9),
        ("topk_group", 0),
        ("e_score_correction_bias", torch.zeros(31)),
        ("hidden_states", torch.zeros(2, 8)),
        ("gating_output", torch.zeros(3, 32, dtype=torch.float64)),
    ],
)
def test_routing_names_a_bad_argument(name, value):
    good = {"topk": 4, "renormalize": True, "num_expert_group": 8, "topk_group": 2}
    with pytest.raises(ValueError, match=f"^{name} "):
        grouped_topk(
            **{"hidden_states": torch.zeros(3, 8), "gating_output": torch.zeros(3, 32), **good, name: value}
        )


def make_experts(device, fp8=False, fp8_activations=False):
    w1, w1_scale, gate_up = random_weight(device, fp8, 12, 2 * 256, 384)
    w2, w2_scale, down = random_weight(device, fp8, 12, 384, 256)
    return Experts(w1, w2, w1_scale, w2_scale, fp8_activations), gate_up, down


def make_picks(device, rows):
    return (
        random(device, rows, 384),
        torch.rand(rows, 4).to(device),
        torch.rand(rows, 12).topk(4).indices.to(device),
    )


# Three roundings to BF16 come to about 0.003, and two to FP8 to about 0.05.
@pytest.mark.parametrize(
    ("fp8", "fp8_activations", "limit"), [(False, False, 0.01), (True, False, 0.01), (True, True, 0.08)]
)
def test_experts_match_and_ignore_the_batch(device, fp8, fp8_activations, limit):
    experts, gate_up, down = make_experts(device, fp8, fp8_activations)
    rows, weights, ids = make_picks(device, 300)
    ids[::7, 1:3] = -1
    gate, up = torch.einsum("rh,ewh->rew", rows.double(), gate_up).chunk(2, -1)
    outputs = torch.einsum("rew,ehw->reh", torch.nn.functional.silu(gate) * up, down)
    picked = outputs[torch.arange(300, device=device)[:, None], ids]
    out = experts(rows, weights, ids)
    assert error_of(out, (picked * (weights * (ids >= 0))[..., None]).sum(1)) < limit
    for count in (0, 1, 9):
        assert torch.equal(experts(rows[:count], weights[:count].flip(1), ids[:count].flip(1)), out[:count])


def test_experts_refuse_what_they_would_get_wrong():
    experts, _, _ = make_experts("cpu")
    rows, weights, ids = make_picks("cpu", 2)
    for bad in ([0, 1, 2, 12], [0, 1, 2, -2], [5, 1, 2, 5], [0, 1, 2, 2**32 + 3]):
        with pytest.raises(ValueError, match="topk_ids must be -1, or 0 to 11"):
            experts(rows, weights, torch.tensor([bad, [0, 1, 2, 3]]))
    with pytest.raises(ValueError, match=r"hidden_states must have the shape \[any, 384\]"):
        experts(rows[:, :256], weights, ids)
    with pytest.raises(ValueError, match="an FP8 w1 needs w1_scale"):
        Experts(*(torch.zeros(1, size, 128, dtype=torch.float8_e4m3fn) for size in (256, 128)))
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(experts)
    handle = experts.handle
    del experts
    gc.collect()
    with pytest.raises(ValueError, match="still exists"):
        OPS.fused_experts(rows, weights, ids, handle)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_gets_an_error_and_does_not_hang():
    logits = torch.zeros(1, 8)
    grouped_topk(logits, logits, 2, True)
    if (child := os.fork()) == 0:
        try:
            grouped_topk(logits, logits, 2, True)
        except RuntimeError as error:
            os._exit("spawn" not in str(error))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


class Conversation:
    """One request of 150 tokens, in scattered pages of 16."""

    def __init__(self, device, heads=16, fp8=False):
        stored, scales, self.up = random_weight(device, fp8, heads * 256, 512)
        self.norm = (torch.rand(512) + 0.5).to(device)
        self.frequencies = (10000 ** -(torch.arange(32) / 32)).to(device)
        self.layer = LatentAttention(stored, self.norm, self.frequencies, 0.11, scales, rotary_magnitude=1.1)
        self.cache = self.layer.new_cache(13, 16, fp8)
        self.queries, self.latents = random(device, 150, heads, 192), random(device, 150, 576)
        self.table = torch.cat([torch.randperm(13)[:10], torch.tensor([-1])]).to(device).expand(150, -1)
        self.positions = torch.arange(150, device=device)

    def arguments(self, rows):
        return self.queries[rows], self.latents[rows], self.cache, self.table[rows], self.positions[rows]

    def rotate(self, channels):
        turns = 1.1 * torch.exp(1j * self.positions[:, None, None].double() * self.frequencies)
        return torch.view_as_real(torch.view_as_complex(channels.unflatten(-1, (32, 2))) * turns).flatten(-2)

    def expected(self):
        queries, latents = self.queries.double(), self.latents.double()
        normal = torch.nn.functional.rms_norm(latents[:, :512], [512], self.norm.double(), 1e-6)
        keys, values = (normal @ self.up.T).unflatten(1, (-1, 256)).chunk(2, -1)
        keys = torch.cat([keys, self.rotate(latents[:, None, 512:]).expand(-1, keys.size(1), -1)], -1)
        queries = torch.cat([queries[..., :128], self.rotate(queries[..., 128:])], -1)
        by_head = (each.transpose(0, 1) for each in (queries, keys, values))
        return torch.nn.functional.scaled_dot_product_attention(
            *by_head, is_causal=True, scale=0.11
        ).transpose(0, 1)


@pytest.mark.parametrize(
    ("heads", "fp8", "limit"), [(16, False, 0.015), (128, False, 0.015), (3, True, 0.08)]
)
def test_attention_matches_and_ignores_the_batch(device, heads, fp8, limit):
    talk = Conversation(device, heads, fp8)
    whole = talk.layer(*talk.arguments(slice(150)))
    assert error_of(whole, talk.expected()) < limit
    talk.cache.fill_(255)
    pieces = [
        talk.layer(*talk.arguments(slice(*ends))) for ends in [(0, 0), (0, 148), (148, 149), (149, 150)]
    ]
    assert torch.equal(torch.cat(pieces), whole)

    talk.positions.fill_(-5)
    before = talk.cache.clone()
    assert not talk.layer(*talk.arguments(slice(3))).any()
    assert torch.equal(talk.cache, before)


@pytest.mark.parametrize(("position", "page"), [(160, -1), (176, 0), (2**32, 0), (160, 13)])
def test_attention_refuses_a_page_outside_the_cache(position, page):
    talk = Conversation("cpu")
    talk.positions[0], talk.table[0, -1] = position, page
    with pytest.raises(ValueError, match="block_table must have a page, 0 to 12"):
        talk.layer(*talk.arguments(slice(1)))


def test_opcheck(device):
    experts, talk = make_experts(device)[0], Conversation(device)
    for operator, arguments in [
        (OPS.grouped_topk, (random(device, 5, 64), random(device, 64), 6, 8, 4, "sigmoid", True, 2.5)),
        (OPS.fused_experts, (*make_picks(device, 5), experts.handle)),
        (OPS.mla_decode, (*talk.arguments(slice(5)), talk.layer.handle)),
    ]:
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


def make_layer(device):
    experts, talk, bias = (
        make_experts(device)[0],
        Conversation(device, heads=3),
        random(device, 12, scale=0.1),
    )

    def layer(queries, latents, cache, table, positions):
        rows = talk.layer(queries, latents, cache, table, positions).flatten(1)
        return experts(rows, *grouped_topk(rows, rows[:, :12], 4, True, 3, 2, "sigmoid", 2.5, bias))

    return layer, talk


def test_compiled_equals_eager(device):
    layer, talk = make_layer(device)
    eager = layer(*talk.arguments(slice(150)))
    filled = talk.cache.clone()
    talk.cache.zero_()
    compiled = torch.compile(layer, fullgraph=True)
    pieces = [compiled(*talk.arguments(slice(*ends))) for ends in [(0, 100), (100, 130), (130, 150)]]
    assert torch.equal(torch.cat(pieces), eager)
    assert torch.equal(talk.cache, filled)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_cuda_graph_replays_on_new_inputs():
    layer, talk = make_layer("cuda")
    arguments = talk.arguments(slice(8))
    layer(*arguments)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = layer(*arguments)
    talk.latents.neg_()
    graph.replay()
    assert torch.equal(replayed, layer(*arguments))
