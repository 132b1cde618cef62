"""Writes expected/NAME.txt: what transformers, in fp32, makes of each checkpoint.

    pip install -r tests/reference/requirements.txt
    python tests/reference/generate.py [NAME ...]

Run it from the project's root, after a build: build/bin/write_checkpoint writes the small checkpoints, so
their weights are the ones that the tests make. Run it again when a config under models/ or the dummy weights
change.
"""

import argparse
import random
import subprocess
import tempfile
from pathlib import Path

import transformers
from drafts import Drafter
from quantized import apply_gating, widen_checkpoint

import torch

HERE = Path(__file__).parent
FORMAT = 1
SEED = 1
SHARDS = 3
PROMPT_TOKENS = 160  # more than one tile of any attention kernel
GENERATED_TOKENS = 32
# V4's generated tokens end a run of 128. V3.2's median needs more, as its choices of keys vary.
OTHER_LENGTHS = {"v4": (500, GENERATED_TOKENS), "v32": (96, 128)}
DRAFTING_STEPS = 6
DRAFTING_MODELS = ("v3", "v32", "v4")
ALTERNATIVES = 3

REAL_MODELS = {
    "granite_real": ("ibm-granite/granite-3.1-1b-a400m-instruct", "0da7a48b0276d500ce5922fd2b33944091fc6c09"),
    "smollm2_real": ("HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"),
}
PASSAGE = (
    "A baleen whale has no teeth. It takes in a mouthful of sea water, closes its jaws and pushes the water "
    "out through rows of bristled plates, which hold back krill and small fish. A large one may strain 4,000 "
    "kilograms of food in a summer's day and then eat almost nothing all winter.\n\n"
    "def daily_intake(mass_kg, share=0.04):\n    return mass_kg * share\n\n"
    "Les baleines migrent chaque année vers des eaux plus chaudes.\n\n"
    "Question: Why might filtering be a better way for a very large animal to feed than hunting?\n"
    "Answer: There are three main reasons. First,"
)


def load(source: str, revision: str | None = None) -> torch.nn.Module:
    """Fails unless transformers and the checkpoint agree on every tensor but a draft layer's."""
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        source,
        revision=revision,
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    draft = f"model.layers.{model.config.num_hidden_layers}."
    unused = [name for name in report["unexpected_keys"] if not name.startswith(draft)]
    if wrong := [*report["missing_keys"], *report["mismatched_keys"], *unused]:
        raise SystemExit(f"transformers reads {source} differently: {wrong}")
    return model.eval()


def continue_greedily(model: torch.nn.Module, prompt: list[int], count: int) -> list[int]:
    tokens, fresh, cache = list(prompt), prompt, None
    for _ in range(count):
        output = model(torch.tensor([fresh]), past_key_values=cache, use_cache=True, logits_to_keep=1)
        fresh, cache = [int(output.logits[0, -1].argmax())], output.past_key_values
        tokens += fresh
    return tokens


def describe(
    model: torch.nn.Module,
    prompt: list[int],
    origin: list[str],
    generated: int = GENERATED_TOKENS,
    drafter: Drafter | None = None,
) -> str:
    """The text of an expected file, which expected.cpp reads."""
    with torch.no_grad():
        tokens = continue_greedily(model, prompt, generated)
        logprobs = model(torch.tensor([tokens]), use_cache=False).logits[0].log_softmax(-1)
    lines = [
        f"# Made by generate.py with transformers {transformers.__version__} in fp32.",
        f"# A row is a token, then the {ALTERNATIVES} likeliest in its place, with log-probabilities.",
        f"format {FORMAT}",
        *origin,
        f"prompt_tokens {len(prompt)}",
        f"first_token {tokens[0]}",
    ]
    for token, row in zip(tokens[1:], logprobs[:-1], strict=True):
        listed = [token, *row.topk(ALTERNATIVES).indices.tolist()]
        lines.append(" ".join(f"{each} {float(row[each]):.5f}" for each in listed))
    if drafter is not None:
        lines.append("# After so many tokens, the draft layer's likeliest three in a row.")
        for count in range(len(prompt) + 1, len(prompt) + 1 + DRAFTING_STEPS):
            with torch.no_grad():
                drafts = drafter.draft(tokens[:count])
            lines.append(f"drafts {count} " + " ".join(f"{token} {logprob:.5f}" for token, logprob in drafts))
    return "\n".join(lines) + "\n"


def describe_tiny(name: str, writer: Path) -> str:
    with tempfile.TemporaryDirectory() as folder:
        config = HERE / "models" / name / "config.json"
        subprocess.run([writer, config, folder, str(SEED), str(SHARDS)], check=True)
        gating = widen_checkpoint(Path(folder))
        model = load(folder)
        if gating is not None:
            apply_gating(model, gating)
        draw = random.Random(name)
        length, generated = OTHER_LENGTHS.get(name, (PROMPT_TOKENS, GENERATED_TOKENS))
        prompt = [int(draw.random() * model.config.vocab_size) for _ in range(length)]
        drafter = Drafter(Path(folder), model, load) if name in DRAFTING_MODELS else None
        return describe(model, prompt, [f"model {name}", f"seed {SEED}"], generated, drafter)


def describe_real(model: str, revision: str) -> str:
    prompt = transformers.AutoTokenizer.from_pretrained(model, revision=revision).encode(PASSAGE)
    return describe(load(model, revision), prompt, [f"model {model}", f"revision {revision}"])


def main() -> None:
    known = sorted(path.name for path in (HERE / "models").iterdir()) + list(REAL_MODELS)
    recorded = sorted(path.stem for path in (HERE / "expected").iterdir())
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default: {' '.join(recorded)}")
    parser.add_argument("--writer", type=Path, default=Path("build/bin/write_checkpoint"))
    args = parser.parse_args()
    if unknown := set(args.names) - set(known):
        parser.error(f"unknown: {' '.join(sorted(unknown))}")

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for name in args.names or recorded:
        text = describe_real(*REAL_MODELS[name]) if name in REAL_MODELS else describe_tiny(name, args.writer)
        path = HERE / "expected" / f"{name}.txt"
        path.write_text(text)
        print(path)


if __name__ == "__main__":
    main()
