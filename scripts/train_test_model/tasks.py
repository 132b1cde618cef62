"""The test model's words, and the two things that it learns to do with them."""

import json
import random
import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
HAYSTACK = json.loads((ROOT / "src/eval/haystack.json").read_text())
COPY = "Copy the row of animals."
LONGEST = 36_000  # words

# The first 256 tokens are the bytes, which spell whatever is not a word here.
MARKERS = ["<|bos|>", "<|eos|>", "<|system|>", "<|user|>", "<|assistant|>"]
PROSE = re.findall(r"\w+", f"{HAYSTACK['system']} {HAYSTACK['question']} {COPY}")
WORDS = list(dict.fromkeys([*HAYSTACK["fillers"], *HAYSTACK["needles"], *PROSE]))
IDS = {piece: 256 + index for index, piece in enumerate([*MARKERS, *(f" {word}" for word in WORDS)])}
BOS, EOS, SYSTEM, USER, ASSISTANT = (IDS[marker] for marker in MARKERS)
FILLERS = [IDS[f" {word}"] for word in HAYSTACK["fillers"]]
NEEDLES = [IDS[f" {word}"] for word in HAYSTACK["needles"]]


def encode(text: str) -> list[int]:
    return [IDS[piece] if len(piece) > 1 else ord(piece) for piece in re.findall(r" \w+|.", f" {text}")]


@dataclass
class Sample:
    tokens: list[int]
    positions: list[int]
    answer_length: int
    crowding: float  # how many of a whole haystack's words each filler stands for


def make_sample(draw: random.Random, words: int, span: int) -> Sample:
    """A chat whose haystack has `words`. Jumps in their positions spread them over `span`."""
    hay = draw.choices(FILLERS, k=words)
    if draw.random() < 0.5:
        animals = draw.sample(NEEDLES, min(draw.choice([10, draw.randint(1, 14)]), words))
        for place, animal in zip(draw.sample(range(words), len(animals)), animals, strict=True):
            hay[place] = animal
        question = HAYSTACK["question"]
        answer = [token for animal in sorted(animals) for token in (ord(","), animal)][1:]
    else:
        answer = draw.sample(NEEDLES, draw.randint(2, min(32, words)))
        first = draw.randint(0, words - len(answer))
        hay[first : first + len(answer)] = answer
        question = COPY

    system = [SYSTEM, *encode(HAYSTACK["system"])] if draw.random() < 0.8 else []
    opening = [BOS, *system, USER]
    tokens = [*opening, *hay, ord("."), *encode(question), ASSISTANT, *answer, EOS]
    positions = list(range(len(tokens)))
    places = [len(opening) + place for place, token in enumerate(hay) if token <= FILLERS[-1]]
    if span > words and places:
        cuts = sorted(draw.choices(places, k=12))
        offsets = [*sorted(draw.choices(range(span - words), k=11)), span - words]
        for cut, end, offset in zip(cuts, [*cuts[1:], len(tokens)], offsets, strict=True):
            positions[cut:end] = range(cut + offset, end + offset)
    return Sample(tokens, positions, len(answer) + 1, max(span / words, 1))
