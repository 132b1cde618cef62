"""The official `openai` client against the built binary, serving the default model."""

import math
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
KEY = "test-key"
QUESTION = [{"role": "user", "content": "What is the capital of France? Answer in one sentence."}]


@pytest.fixture(scope="module")
def client(start):
    server = start("serve", MODEL, f"--api-key={KEY}", "--max-model-len=2048")
    # A proxy named in the environment must not be asked for a loopback address.
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, max_retries=0, http_client=direct)


def chat(client, **fields):
    defaults = {"model": MODEL, "messages": QUESTION, "temperature": 0, "max_completion_tokens": 40}
    return client.chat.completions.create(**defaults | fields)


def check_schema(answer):
    """The client builds its objects without validating them."""
    type(answer).model_validate(answer.to_dict())


def test_models(client):
    (model,) = client.models.list().data
    check_schema(model)
    assert model.id == MODEL
    assert client.models.retrieve(MODEL) == model


def test_chat_answers_and_ends_by_itself(client):
    answer = chat(client, logprobs=True, top_logprobs=3, extra_headers={"x-request-id": "mine"})
    check_schema(answer)
    (choice,) = answer.choices
    assert "Paris" in choice.message.content
    assert choice.finish_reason == "stop"
    assert answer._request_id == "mine"
    tokens = choice.logprobs.content
    assert len(tokens) == answer.usage.completion_tokens
    assert b"".join(bytes(token.bytes) for token in tokens[:-1]).decode() == choice.message.content
    assert all(token.logprob == token.top_logprobs[0].logprob for token in tokens)


def test_a_stream_joins_to_the_whole_answer(client):
    whole = chat(client)
    *chunks, last = chat(client, stream=True, stream_options={"include_usage": True})
    for chunk in [*chunks, last]:
        check_schema(chunk)
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == whole.choices[0].message.content
    assert last.choices == []
    assert last.usage.completion_tokens == whole.usage.completion_tokens == len(chunks)
    assert last.usage.prompt_tokens_details.cached_tokens > 0


def test_the_stream_helper_assembles_a_message(client):
    with client.chat.completions.stream(model=MODEL, messages=QUESTION, temperature=0) as stream:
        message = stream.get_final_completion().choices[0].message
    assert (message.role, message.content) == ("assistant", chat(client).choices[0].message.content)


def test_completion_with_a_stop_string(client):
    answer = client.completions.create(model=MODEL, prompt="1, 2, 3, 4,", temperature=0, stop=", 7")
    check_schema(answer)
    assert (answer.choices[0].text, answer.choices[0].finish_reason) == (" 5, 6", "stop")


def test_echo_scores_the_true_sentence_higher(client):
    prompts = [f"The capital of France is {city}" for city in ("Paris", "London")]
    answer = client.completions.create(
        model=MODEL, prompt=prompts, echo=True, logprobs=1, max_tokens=1, temperature=0
    )
    true, false = (choice.logprobs for choice in answer.choices)
    assert "".join(true.tokens[:-1]) == prompts[0]
    assert true.token_logprobs[0] is None
    assert sum(true.token_logprobs[1:-1]) > sum(false.token_logprobs[1:-1]) + math.log(10)


def test_a_seed_gives_the_same_bits_in_company(client):
    def sample(seed):
        messages = [{"role": "user", "content": "Invent a name for a whale."}]
        return chat(
            client, messages=messages, temperature=1, seed=seed, logprobs=True, max_completion_tokens=10
        )

    alone = sample(0).choices
    with ThreadPoolExecutor(8) as pool:
        together = [answer.choices for answer in pool.map(sample, range(8))]
    assert together[0] == alone
    assert len({choices[0].message.content for choices in together}) > 1


def test_errors_become_the_clients_own_exceptions(client):
    with pytest.raises(openai.AuthenticationError):
        chat(client.with_options(api_key="wrong"))
    with pytest.raises(openai.NotFoundError):
        chat(client, model="other")
    with pytest.raises(openai.BadRequestError, match="maximum context length"):
        chat(client, max_completion_tokens=5000, stream=True)
    with pytest.raises(openai.BadRequestError) as refused:
        chat(client, tools=[{"type": "function", "function": {"name": "f"}}])
    assert refused.value.param == "tools"
