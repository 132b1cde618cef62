"""Multi-token prediction, which transformers skips. The draft layer is run as a model of one layer."""

import json
from collections.abc import Callable
from pathlib import Path

from safetensors.torch import load_file, save_file

import torch

DEPTH = 3


class Drafter:
    """Reads a folder that widen_checkpoint has rewritten."""

    def __init__(self, folder: Path, model: torch.nn.Module, load: Callable[[str], torch.nn.Module]) -> None:
        config = json.loads((folder / "config.json").read_text())
        tensors = load_file(folder / "model.safetensors")
        self.model = model
        self.streams = config["model_type"] == "deepseek_v4"
        prefix = "mtp.0." if self.streams else f"model.layers.{config['num_hidden_layers']}."
        own = {name.removeprefix(prefix): each for name, each in tensors.items() if name.startswith(prefix)}
        inputs = ["enorm", "hnorm", *(["e_proj", "h_proj"] if self.streams else ["eh_proj"])]
        self.weights = {name: own.pop(f"{name}.weight").float() for name in inputs}

        if self.streams:
            config.update(compress_ratios=[0], num_hash_layers=0)
            outer = {name: own.pop(name) for name in list(own) if name.startswith(("hc_head", "norm."))}
            layer = "layers.0."
        else:
            config.update(first_k_dense_replace=0)
            outer = {"model.norm.weight": own.pop("shared_head.norm.weight")}
            del own["embed_tokens.weight"], own["shared_head.head.weight"]
            layer = "model.layers.0."
        tables = ("embed.weight", "head.weight", "model.embed_tokens.weight", "lm_head.weight")
        outer.update({name: tensors[name] for name in tables if name in tensors})
        alone = folder / "draft"
        alone.mkdir()
        (alone / "config.json").write_text(json.dumps({**config, "num_hidden_layers": 1}))
        renamed = {layer + name: each for name, each in own.items()}
        save_file(outer | renamed, alone / "model.safetensors", metadata={"format": "pt"})
        self.layer = load(str(alone))

    def norm(self, name: str, values: torch.Tensor) -> torch.Tensor:
        weight = self.weights[name]
        return torch.nn.functional.rms_norm(values, weight.shape, weight, self.model.config.rms_norm_eps)

    def join(self, following: torch.Tensor, states: torch.Tensor) -> torch.Tensor:
        embedded = self.norm("enorm", self.model.get_input_embeddings()(following))
        states = self.norm("hnorm", states)
        if self.streams:
            return (embedded @ self.weights["e_proj"].T).unsqueeze(2) + states @ self.weights["h_proj"].T
        return torch.cat([embedded, states], -1) @ self.weights["eh_proj"].T

    def run(self, model: torch.nn.Module, tokens: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
        """The last log-probabilities, and every position's state: V4's streams, or else the normed one."""
        states = []
        source = model.model.layers[-1] if self.streams else model.model.norm
        with source.register_forward_hook(lambda _module, _inputs, output: states.append(output)):
            logits = model(torch.tensor([tokens]), use_cache=False).logits
        return logits[0, -1].log_softmax(-1), states[0]

    def draft(self, tokens: list[int]) -> list[tuple[int, float]]:
        """The likeliest drafts after `tokens`, the last of which has just been drawn."""
        _, states = self.run(self.model, tokens[:-1])
        following, drafts = tokens[1:], []
        for _ in range(DEPTH):
            joined = self.join(torch.tensor([following]), states)
            first = self.layer.model.layers[0]
            with first.register_forward_pre_hook(lambda _module, rest, given=joined: (given, *rest[1:])):
                logprobs, after = self.run(self.layer, following)
            drafts.append((int(logprobs.argmax()), float(logprobs.max())))
            following = [*following, drafts[-1][0]]
            states = torch.cat([states, after[:, -1:]], 1)
        return drafts
