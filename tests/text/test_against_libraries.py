"""Compares src/text with Hugging Face's `tokenizers` and with jinja2, through build/bin/text_probe.

BALEEN_TOKENIZER_DIRS lists folders that hold a real tokenizer.json and tokenizer_config.json, separated by
colons. BALEEN_TEMPLATE_DIR is a folder of real *.jinja chat templates. Without them those tests are skipped.
"""

import functools
import json
import os
import random
import re
import subprocess
import unicodedata
from datetime import datetime
from pathlib import Path

import jinja2.sandbox
import pytest
from huggingface_hub import snapshot_download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

ROOT = Path(__file__).parents[2]
REAL_FOLDERS = [Path(name) for name in os.environ.get("BALEEN_TOKENIZER_DIRS", "").split(":") if name]
if os.environ.get("BALEEN_FULL") == "1":
    REAL_FOLDERS += [
        Path(snapshot_download(model, allow_patterns="tokenizer*.json"))
        for model in ("ibm-granite/granite-3.1-1b-a400m-instruct", "HuggingFaceTB/SmolLM2-135M-Instruct")
    ]
TEMPLATE_FOLDER = os.environ.get("BALEEN_TEMPLATE_DIR")
REAL_TEMPLATES = sorted(Path(TEMPLATE_FOLDER).glob("*.jinja")) if TEMPLATE_FOLDER else []


@pytest.fixture
def ask():
    command = [ROOT / "build/bin/text_probe"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as probe:

        def send(**question):
            probe.stdin.write(json.dumps(question).encode() + b"\n")
            probe.stdin.flush()
            return json.loads(probe.stdout.readline())

        yield send


# Latin, Greek, Cyrillic, Hebrew, Arabic, Devanagari, Thai, Jamo, Hangul, kana, Han, full-width forms,
# combining marks, punctuation, numerals, mathematics, emoji, and the controls.
BLOCKS = [
    (0x21, 0x7E), (0xA0, 0x24F), (0x370, 0x3FF), (0x400, 0x4FF), (0x590, 0x5F4), (0x600, 0x6FF),
    (0x900, 0x97F), (0xE00, 0xE5B), (0x1100, 0x11FF), (0xAC00, 0xD7A3), (0x3000, 0x30FF), (0x4E00, 0x9FFF),
    (0xFF00, 0xFFEF), (0x300, 0x34F), (0x2000, 0x206F), (0x2150, 0x218F), (0x1D400, 0x1D7FF),
    (0x1F300, 0x1FAFF), (0x0, 0x1F), (0x7F, 0x9F),
]  # fmt: skip
SPACES = [" ", " ", " ", "  ", "\n", "\n\n", "\r\n", "\t", "\x0b", "\x1c", "\x85", "\xa0", "\u180e", "\u3000"]
PHRASES = [
    "it's", "WE'LL", "they'Re", "'ſ", "3.14159", "1,000,000", "١٢٣٤", "½", "鲸鱼吃什么？",
    "クジラは海に住む。", "고래", "Киты", "naïve", "e\u0301", "👩‍👩‍👧", "🇳🇴", "👍🏽", "\ufffd",
    "https://example.com/a?b=c", "<", "|>",
]  # fmt: skip


def corpus(seed, count, markers):
    """Mixes of scripts, white space, markers whole and cut, and this project's own code and prose."""
    rng = random.Random(seed)
    sources = [path.read_text() for path in sorted((ROOT / "src/text").rglob("*.*"))]

    def excerpt():
        source = rng.choice(sources)
        start = rng.randrange(len(source))
        return source[start : start + rng.randint(1, 200)]

    def letters():
        low, high = rng.choice(BLOCKS)
        return "".join(chr(rng.randint(low, high)) for _ in range(rng.randint(1, 8)))

    def space():
        return rng.choice(SPACES) * rng.choice([1, 1, 1, 2, 7, 40])

    def marker():
        return rng.choice(markers)[: rng.choice([None, None, -1])]

    makers = [excerpt, letters, letters, space, space, marker, lambda: rng.choice(PHRASES)]
    return ["".join(rng.choice(makers)() for _ in range(rng.randint(0, 30))) for _ in range(count)]


def compare_tokenizer(ask, folder, texts, prefix=()):
    theirs = Tokenizer.from_file(str(folder / "tokenizer.json"))
    size = theirs.get_vocab_size()
    assert ask(load=str(folder)) == {"size": size}
    for text in texts:
        assert ask(text=text) == {"ids": [*prefix, *theirs.encode(text).ids]}, ascii(text[:2000])
    # Random ids make broken characters, and some have no text.
    rng = random.Random(1)
    for count in range(2000):
        ids = [rng.randrange(rng.choice([300, size + 50])) for _ in range(12)]
        skip = count % 2 == 0
        assert ask(ids=ids, skip=skip) == {"text": theirs.decode(ids, skip_special_tokens=skip)}


def read_config(folder):
    config = json.loads((folder / "tokenizer_config.json").read_text())
    tokens = {key: config[key] for key in ("bos_token", "eos_token", "pad_token") if config.get(key)}
    return config | {key: token["content"] for key, token in tokens.items() if isinstance(token, dict)}


@pytest.mark.parametrize("folder", REAL_FOLDERS, ids=str)
def test_real_tokenizer(ask, folder):
    theirs = Tokenizer.from_file(str(folder / "tokenizer.json"))
    markers = [token.content for token in theirs.get_added_tokens_decoder().values()]
    texts = corpus(7, 10_000, markers[:20] + markers[-20:])
    # Every character of Unicode 15, which both sides know, beside a letter, a digit and a space.
    known = [c for c in map(chr, range(0x110000)) if unicodedata.category(c) not in ("Cn", "Cs", "Co")]
    texts += ["".join(f"a{c}1{c} {c}" for c in known[at : at + 100]) for at in range(0, len(known), 100)]
    texts += [unit * 20_000 + "x" for unit in ("a", " ", "\n", " \n", "7", "鲸", "!")]
    config = read_config(folder)
    adds_bos = config.get("add_bos_token") and not theirs.encode("").ids
    compare_tokenizer(ask, folder, texts, [theirs.token_to_id(config["bos_token"])] if adds_bos else [])


def splits(*patterns):
    stages = [pre.Split(Regex(pattern), "isolated") for pattern in patterns]
    return [*stages, pre.ByteLevel(add_prefix_space=False, use_regex=False)]


WORDS = (
    r"(?i:'s|'t|'re|'ll)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LAYOUTS = {
    "deepseek_v2": [
        *splits("[\r\n]", r"\s?[A-Za-zµÀ-ÖØ-öø-ƺ𐐀-𐑏]+", r"\s?[!-/:-~！-／‘-‟]+", r"\s+$", "[一-龥ࠀ-一가-퟿]+")[
            :-1
        ],
        pre.Digits(individual_digits=True),
        *splits(),
    ],
    "llama_3": splits(WORDS),
    "nfc": splits(WORDS),
    "line_ends": splits(r"\s+$", r"^\w", r"\d*"),
    "prefix_space": [pre.Digits(individual_digits=False), pre.ByteLevel(add_prefix_space=True)],
    "removed": [
        pre.Split(Regex(r"[^\n]+"), "removed", invert=True),
        pre.Split(".", "removed"),
        *splits(WORDS),
    ],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_tokenizer_trained_in_each_layout(ask, tmp_path, layout):
    added = [
        AddedToken("<s>", special=True),
        AddedToken("</s>", special=True, rstrip=True),
        AddedToken("<mask>", special=True, lstrip=True),
        AddedToken("<s>long", normalized=False),
        AddedToken("x<s", normalized=True),
        AddedToken("whale", single_word=True),
        AddedToken("kra\u030cll", normalized=True),
    ]
    markers = [token.content for token in added] + ["kr\u01cell"]
    tokenizer = Tokenizer(models.BPE(ignore_merges=layout == "llama_3"))
    tokenizer.pre_tokenizer = pre.Sequence(LAYOUTS[layout])
    tokenizer.decoder = decoders.ByteLevel()
    if layout == "nfc":
        tokenizer.normalizer = normalizers.NFC()
    trainer = trainers.BpeTrainer(
        vocab_size=3000, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(corpus(1, 1000, ["whales"]), trainer)
    tokenizer.add_tokens(added)
    ends = [(name, tokenizer.token_to_id(name)) for name in ("<s>", "</s>")]
    wrap = processors.TemplateProcessing(single="<s> $A </s>", special_tokens=ends)
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), wrap])
    saved = json.loads(tokenizer.to_str())
    del saved["model"]["merges"][-500:]  # so that ignore_merges makes a difference
    (tmp_path / "tokenizer.json").write_text(json.dumps(saved))
    compare_tokenizer(ask, tmp_path, corpus(2, 3000, markers))


@functools.cache
def jinja_template(source):
    """Compiles in the environment that transformers sets up."""

    def to_json(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
        return json.dumps(
            value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
        )

    def refuse(message):
        raise ValueError(message)

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = to_json
    environment.globals |= {"raise_exception": refuse, "strftime_now": datetime.now().strftime}
    # transformers' own tag only passes its body through.
    return environment.from_string(re.sub(r"({%[-+]?\s*(?:end)?)generation\b", r"\1with", source))


def jinja_render(source, variables):
    """None where jinja2 raises."""
    try:
        return jinja_template(source).render(variables)
    except (jinja2.TemplateError, ArithmeticError, AttributeError, TypeError, ValueError):
        return None


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_template_cases_hold_what_jinja2_gives():
    cases = json.loads((ROOT / "tests/text/template_cases.json").read_text())
    for source, expected in cases["cases"]:
        assert jinja_render(source, cases["variables"]) == expected, source


def chats():
    def said(role, content, **more):
        return {"role": role, "content": content, **more}

    def calls(arguments, content):
        function = {"name": "depth", "arguments": arguments}
        call = {"id": "call00001", "type": "function", "function": function}
        return said("assistant", content, tool_calls=[call, call])

    place = {"type": "string", "description": 'A "place" name', "enum": ["Bergen", "東京"]}
    times = {"type": "array", "items": {"type": "number"}, "description": "When", "default": [1.5, None]}
    schema = {"type": "object", "properties": {"place": place, "times": times}, "required": ["place"]}
    tools = [
        {"type": "function", "function": {"name": "depth", "description": "Sounds", "parameters": schema}}
    ]
    question = said("user", "  What do 鲸鱼 eat?\n")
    result = said("tool", '{"metres": 40}', tool_call_id="call00001", name="depth")
    system = said("system", "Be brief. ")
    conversations = [
        [question],
        [system, question],
        [system, question, said("assistant", "Krill."), said("user", "And 🐋?")],
        [question, said("assistant", "<think>\nHm.\n</think>\n\nKrill."), question],
        [question, said("assistant", "Krill.", reasoning_content="Hm.")],
        [question, calls('{"place": "Bergen"}', None), result, result],
        [
            question,
            calls({"place": "東京", "times": [1, 2.0]}, ""),
            result,
            said("assistant", "40."),
            question,
        ],
    ]
    documents = [{"title": "Diet", "text": "Krill."}, {"title": "Size", "text": "Large."}]
    options = [
        {},
        {"tools": tools},
        {"thinking": True, "enable_thinking": True},
        {"enable_thinking": False, "documents": documents, "controls": {"citations": True}},
    ]
    return [(m, a, is_open) for m in conversations for a in options for is_open in (True, False)]


def compare_template(ask, source, config, tokenizer=None):
    tokens = {
        key: value for key, value in config.items() if key.endswith("_token") and isinstance(value, str)
    }
    rendered = 0
    for messages, arguments, is_open in chats():
        given = {"tools": None, "documents": None, "messages": messages, "add_generation_prompt": is_open}
        expected = jinja_render(source, given | tokens | arguments)
        ours = ask(messages=messages, arguments=arguments, open=is_open)
        assert ours.get("text") == expected, (ours.get("error"), messages, arguments)
        if expected is not None and tokenizer:
            assert ours["ids"] == tokenizer.encode(expected, add_special_tokens=False).ids
        rendered += expected is not None
    assert rendered > 0


@pytest.mark.parametrize("folder", REAL_FOLDERS, ids=str)
def test_real_chat_prompts(ask, folder):
    assert "size" in ask(load=str(folder))
    config = read_config(folder)
    compare_template(
        ask, config["chat_template"], config, Tokenizer.from_file(str(folder / "tokenizer.json"))
    )


@pytest.mark.parametrize("path", REAL_TEMPLATES, ids=lambda path: path.stem)
def test_real_template(ask, tmp_path, path):
    tokenizer = Tokenizer(models.BPE({c: i for i, c in enumerate(pre.ByteLevel.alphabet())}, []))
    tokenizer.pre_tokenizer = pre.ByteLevel()
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    config = {"bos_token": "<s>", "eos_token": "</s>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    assert ask(load=str(tmp_path), template=str(path)) == {"size": 256}
    compare_template(ask, path.read_text(), config)
