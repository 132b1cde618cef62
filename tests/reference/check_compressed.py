"""Serves SmolLM2 as the compressed-tensors library quantizes and saves it, and compares with transformers.

    pip install -r tests/reference/requirements.txt
    python tests/reference/check_compressed.py

Run it from the project's root, after a build. Here baleen writes no part of the checkpoint, and the reference
is what the library itself decompresses, in fp32.
"""

import json
import re
import statistics
import subprocess
import tempfile
import urllib.request
from pathlib import Path

import transformers
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import (
    QuantizationConfig,
    apply_quantization_config,
    preset_name_to_scheme,
)
from compressed_tensors.quantization.utils import calculate_qparams
from generate import PASSAGE, REAL_MODELS, load
from quantized import GROUP

import torch

BINARY = Path("build/bin/baleen")
MODEL, REVISION = REAL_MODELS["smollm2_real"]
MEDIAN_LIMIT = 0.08
PRESETS = ["W4A16", "MXFP4A16", "W8A8"]


def compress(preset: str, folder: Path) -> dict[str, torch.Tensor]:
    """Saves the model, rounded to the nearest codes, and returns the weights that those stand for."""
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, revision=REVISION, dtype=torch.bfloat16)
    scheme = preset_name_to_scheme(preset, ["Linear"])
    if scheme.weights.group_size is not None:
        scheme.weights.group_size = GROUP
    apply_quantization_config(
        model, QuantizationConfig(config_groups={"group_0": scheme}, ignore=["lm_head"])
    )
    modules = {name: module for name, module in model.named_modules() if hasattr(module, "weight_scale")}
    for module in modules.values():
        groups = module.weight.reshape(*module.weight_scale.shape, -1)
        module.weight_scale.copy_(calculate_qparams(groups.amin(-1), groups.amax(-1), scheme.weights)[0])
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    compressor.decompress_model(model)
    return {f"{name}.weight": module.weight.float() for name, module in modules.items()}


def served_logprobs(folder: Path, activations: str, tokens: list[int]) -> list[float]:
    command = [str(BINARY), "serve", str(folder), "--port=0", f"--activation-dtype={activations}"]
    body = {"model": str(folder), "prompt": tokens, "max_tokens": 0, "echo": True, "logprobs": 0}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            log = ""
            for line in server.stdout or []:
                log += line
                if "startup complete" in line:
                    break
            if (url := re.search(r"http://127\.0\.0\.1:\d+", log)) is None or "startup complete" not in log:
                raise SystemExit(log)
            request = urllib.request.Request(
                f"{url.group()}/v1/completions",
                json.dumps(body).encode(),
                {"Content-Type": "application/json"},
            )
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
                return list(json.load(answer)["choices"][0]["logprobs"]["token_logprobs"][1:])
        finally:
            server.kill()


def logprobs_of(model: torch.nn.Module, tokens: list[int]) -> list[float]:
    rows = model(torch.tensor([tokens])).logits[0, :-1].log_softmax(-1)
    return [float(row[token]) for row, token in zip(rows, tokens[1:], strict=True)]


def round_to_int8(_: torch.nn.Module, inputs: tuple[torch.Tensor]) -> tuple[torch.Tensor]:
    scale = inputs[0].abs().amax(-1, keepdim=True) / 127
    return ((inputs[0] / scale).round() * scale,)


def report(name: str, actual: list[float], expected: list[float]) -> float:
    errors = [abs(a - b) for a, b in zip(actual, expected, strict=True)]
    print(f"{name}: median error {statistics.median(errors):.2g}, largest {max(errors):.2g}")
    return statistics.median(errors)


def main() -> None:
    transformers.logging.set_verbosity_error()
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, revision=REVISION)
    tokens = tokenizer.encode(PASSAGE)
    for preset in PRESETS:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            weights = compress(preset, folder)
            tokenizer.save_pretrained(folder)
            reference = load(MODEL, REVISION)
            reference.load_state_dict(weights, strict=False)
            expected = logprobs_of(reference, tokens)
            actual = served_logprobs(folder, "bf16", tokens)
            if report(f"{preset}, bf16 activations", actual, expected) > MEDIAN_LIMIT:
                raise SystemExit(f"that is over the limit of {MEDIAN_LIMIT}")
            if preset == "W8A8":
                # These two show what the format itself costs a model that was not prepared for it.
                report("W8A8, int8 activations", served_logprobs(folder, "auto", tokens), expected)
                for weight in weights:
                    reference.get_submodule(weight.removesuffix(".weight")).register_forward_pre_hook(
                        round_to_int8
                    )
                report("transformers, int8 activations", logprobs_of(reference, tokens), expected)


if __name__ == "__main__":
    with torch.no_grad():
        main()
