"""Trains the test model on a GPU, and leaves its weights in STATE for export.py. It needs only PyTorch.

    python scripts/train_test_model/train.py STATE

Short haystacks stand for long ones: their positions jump, and attention counts each filler many times. In the
last part every other step has whole haystacks instead, and products are rounded as FP8 rounds them. A third
loss asks the first layer which animal came just before; without it the model lists, and never copies.
"""

import argparse
import math
import random
import time
from pathlib import Path

from network import BIAS, Pass, Weights, initial_weights
from tasks import EOS, FILLERS, LONGEST, NEEDLES, make_sample
from torch.nn import functional

import torch

LAST_PART = 0.25
SHORT_TOKENS = 160
IGNORED = -100


class Batches:
    def __init__(self, steps: int, tokens: int) -> None:
        self.steps = steps
        self.tokens = tokens

    def __len__(self) -> int:
        return self.steps

    def __getitem__(self, step: int) -> Weights:
        draw = random.Random(step)
        progress = step / self.steps
        whole = progress > 1 - LAST_PART and step % 2 == 0
        if whole:
            words = round(draw.uniform(math.sqrt(500), math.sqrt(LONGEST)) ** 2)
            samples = [make_sample(draw, words, words) for _ in range(max(1, self.tokens // words))]
        else:
            longest = 100 * (LONGEST / 100) ** min(max(4 * progress - 0.8, 0), 1)
            spans = (longest ** (draw.random() ** 0.3) for _ in range(self.tokens // SHORT_TOKENS))
            samples = [make_sample(draw, draw.randint(12, 80), round(span)) for span in spans]

        length = max(SHORT_TOKENS, *(len(sample.tokens) for sample in samples))
        tokens = torch.tensor([each.tokens + [EOS] * (length - len(each.tokens)) for each in samples])
        positions = torch.tensor([each.positions + [0] * (length - len(each.tokens)) for each in samples])
        targets = torch.full_like(tokens, IGNORED)
        for row, sample in enumerate(samples):
            end = len(sample.tokens)
            targets[row, end - sample.answer_length - 1 : end - 1] = tokens[
                row, end - sample.answer_length : end
            ]
        batch = {"tokens": tokens, "positions": positions, "targets": targets}
        after_needle = (tokens.roll(1, 1) >= NEEDLES[0]) & (tokens.roll(1, 1) <= NEEDLES[-1])
        batch["previous"] = tokens.roll(1, 1).where(after_needle, IGNORED)
        if not whole:
            crowding = torch.tensor([math.log(sample.crowding) for sample in samples])
            batch["key_bias"] = ((tokens >= FILLERS[0]) & (tokens <= FILLERS[-1])) * crowding[:, None]
        return batch


def train(weights: Weights, batches: Batches, first_step: int, rate: float, device: str) -> None:
    learned = [values.requires_grad_() for name, values in weights.items() if not name.endswith(BIAS)]
    optimizer = torch.optim.AdamW(learned, betas=(0.9, 0.98), weight_decay=0.01, fused=True)
    steps = range(first_step, batches.steps)
    loader = torch.utils.data.DataLoader(
        batches,
        batch_size=None,
        sampler=steps,
        num_workers=min(torch.get_num_threads(), 8),
        pin_memory=device != "cpu",
    )
    start = time.monotonic()
    for step, on_host in zip(steps, loader, strict=True):
        progress = step / batches.steps
        optimizer.param_groups[0]["lr"] = rate * min(
            (step - first_step + 1) / 100, 1, (1.005 - progress) / 0.5
        )
        batch = {name: values.to(device, non_blocking=True) for name, values in on_host.items()}
        with torch.autocast(device, torch.bfloat16, enabled=device != "cpu"):
            forward = Pass(weights, batch["positions"], batch.get("key_bias"), progress > 1 - LAST_PART)
            logits = forward.logits(batch["tokens"])
        targets = [batch["targets"], batch["targets"].roll(-1, 1), batch["previous"]]
        losses = [
            functional.cross_entropy(each.float().flatten(0, 1), target.flatten())
            for each, target in zip(logits, targets, strict=True)
        ]
        optimizer.zero_grad()
        (losses[0] + 0.5 * losses[1] + max(1 - 2 * progress, 0.05) * losses[2]).backward()
        torch.nn.utils.clip_grad_norm_(learned, 1)
        optimizer.step()
        # As in V3, the bias alone evens the experts' load.
        for name, load in forward.loads.items():
            weights[name] += 0.3 * optimizer.param_groups[0]["lr"] * (load.mean() - load).sign()
        if step % 125 == 0:
            shape = "x".join(map(str, batch["tokens"].shape))
            report = " ".join(f"{loss.item():.4f}" for loss in losses)
            print(f"step {step}, {time.monotonic() - start:.0f} s, {shape}: losses {report}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("state", type=Path)
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--tokens", type=int, default=32768, help="in a step")
    parser.add_argument("--rate", type=float, default=2e-3)
    parser.add_argument("--resume", type=int, default=0, metavar="STEP", help="go on from STATE at this step")
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()

    torch.manual_seed(0)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it would make a plan for every new length
    first = torch.load(args.state) if args.resume else initial_weights()
    weights = {name: values.to(args.device, torch.float32) for name, values in first.items()}
    try:
        train(weights, Batches(args.steps, args.tokens), args.resume, args.rate, args.device)
    finally:
        torch.save({name: values.detach().cpu().half() for name, values in weights.items()}, args.state)


if __name__ == "__main__":
    main()
