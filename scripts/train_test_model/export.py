"""Writes what train.py left in STATE to models/test-model, in DeepSeek-V3's format, with its tokenizer.

pip install -r tests/reference/requirements.txt
python scripts/train_test_model/export.py STATE
"""

import json
import sys

from network import BIAS, DRAFT, FOLDER, FP8_MAX, PROBE, Weights, is_fp8
from safetensors.torch import save_file
from tasks import IDS, MARKERS
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers.convert_slow_tokenizer import bytes_to_unicode

import torch

BLOCK = 128
# A space comes before each message, so that its first word is one token too.
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{{ '<|' + message['role'] + '|> ' + message['content'] | trim }}"
    "{% if message['role'] == 'assistant' %}{{ eos_token }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


def quantize(name: str, values: torch.Tensor) -> Weights:
    scales = torch.nn.functional.max_pool2d(values.abs()[None], BLOCK, ceil_mode=True)[0] / FP8_MAX
    rows, cols = (torch.arange(size) // BLOCK for size in values.shape)
    codes = (values / scales[rows[:, None], cols]).clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn)
    return {name: codes, f"{name}_scale_inv": scales}


def write_weights(trained: Weights) -> None:
    trained[f"{DRAFT}embed_tokens.weight"] = trained["model.embed_tokens.weight"]
    trained[f"{DRAFT}shared_head.head.weight"] = trained["lm_head.weight"]
    del trained[f"{PROBE}.weight"]
    tensors = {}
    for name, values in trained.items():
        if values.dim() == 3:
            for index, expert in enumerate(values):
                tensors.update(quantize(name.replace("experts.", f"experts.{index}."), expert.float()))
        elif is_fp8(name):
            tensors.update(quantize(name, values.float()))
        else:
            tensors[name] = values.float() if name.endswith(BIAS) else values.bfloat16()
    save_file(tensors, FOLDER / "model.safetensors", metadata={"format": "pt"})
    (FOLDER / "model.safetensors").chmod(0o644)


def write_tokenizer() -> None:
    """Byte-level BPE with no merges: a piece is a word of the vocabulary, or else its bytes."""
    letters = bytes_to_unicode()
    vocabulary = {letter: byte for byte, letter in letters.items()}
    vocabulary.update({piece.replace(" ", letters[ord(" ")]): token for piece, token in IDS.items()})
    tokenizer = Tokenizer(models.BPE(vocabulary, [], ignore_merges=True))
    tokenizer.add_special_tokens(MARKERS)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(FOLDER / "tokenizer.json"), pretty=False)
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": MARKERS[0],
        "eos_token": MARKERS[1],
        "chat_template": TEMPLATE,
    }
    (FOLDER / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    write_weights(torch.load(sys.argv[1]))
    write_tokenizer()
