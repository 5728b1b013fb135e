"""Calls real models with OpenAI's SDK and LangChain, unmodified. The cases run in order, and the first finds `dev` asleep."""

import json
import os
import re
import sys
import traceback
from pathlib import Path

os.environ["LANGSMITH_TRACING"] = "false"

import openai
from langchain_openai import ChatOpenAI, OpenAIEmbeddings

DEV_URL, PROXY_URL, EXPECTED_FILE = sys.argv[1:]
EXPECTED = json.loads(Path(EXPECTED_FILE).read_text())
DEV, PROXY = (openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0) for url in (DEV_URL, PROXY_URL))
CHAT = EXPECTED["chat"]
GREEDY = {"model": "smol", "temperature": 0, "max_tokens": EXPECTED["max_tokens"]}
QUESTION = [{"role": "user", "content": CHAT["prompt"]}]


def refusal(kind, function, **arguments):
    try:
        function(**arguments)
    except kind as error:
        return error
    raise AssertionError(f"No {kind.__name__}")


def words_of(text):
    return re.findall(r"\w+", text.lower())


def assert_embeddings(vectors):
    pairs = zip(vectors, EXPECTED["embeddings"], strict=True)
    assert max(abs(a - b) for got, wanted in pairs for a, b in zip(got, wanted, strict=True)) < 1e-4


def case_a_sleeping_generator_behind_the_proxy_streams_its_answer():
    *chunks, last = PROXY.chat.completions.create(
        messages=QUESTION, stream=True, stream_options={"include_usage": True}, **GREEDY
    )
    pieces = [chunk.choices[0].delta.content for chunk in chunks if chunk.choices[0].delta.content]
    assert "".join(pieces) == CHAT["text"], pieces
    assert len(pieces) > 3
    assert last.usage.prompt_tokens == CHAT["prompt_tokens"]


def case_a_completion_is_what_transformers_writes():
    wanted = EXPECTED["completion"]
    (choice,) = DEV.completions.create(prompt=wanted["prompt"], **GREEDY).choices
    assert (choice.text, choice.finish_reason) == (wanted["text"], "length"), choice


def case_embeddings_come_as_base64_and_as_numbers():
    raw = DEV.embeddings.with_raw_response.create(
        model="sentence-transformers/all-MiniLM-L6-v2", input=EXPECTED["texts"]
    )
    assert isinstance(json.loads(raw.text)["data"][0]["embedding"], str)
    for reply in raw.parse(), DEV.embeddings.create(model="minilm", input=EXPECTED["texts"], encoding_format="float"):
        assert_embeddings([each.embedding for each in reply.data])


def case_an_unknown_model_is_not_found():
    error = refusal(openai.NotFoundError, DEV.chat.completions.create, model="gpt-4o", messages=QUESTION)
    assert error.code == "model_not_found"
    assert "smol" in error.message


def case_a_prompt_that_is_too_long_is_a_bad_request():
    messages = [{"role": "user", "content": "word " * 2000}]
    for client, stream in (DEV, False), (PROXY, True):
        create = client.chat.completions.create
        error = refusal(openai.BadRequestError, create, messages=messages, stream=stream, **GREEDY)
        assert error.code == "context_length_exceeded", error


def case_models_are_listed_and_retrieved():
    assert [model.id for model in DEV.models.list()] == ["minilm", "ranker", "smol", "whisper"]
    assert PROXY.models.retrieve("sentence-transformers/all-MiniLM-L6-v2").id == "minilm"


def case_speech_is_transcribed_with_the_times_of_its_words():
    reply = DEV.audio.transcriptions.create(
        model="whisper",
        file=Path(EXPECTED["speech"]),
        response_format="verbose_json",
        timestamp_granularities=["word", "segment"],
    )
    # Whisper punctuates otherwise when it also writes times.
    texts = [reply.text, " ".join(each.word for each in reply.words), "".join(each.text for each in reply.segments)]
    assert [words_of(text) for text in texts] == [words_of(EXPECTED["transcript"]["text"])] * 3, reply
    assert abs(reply.duration - EXPECTED["transcript"]["duration"]) < 0.01


def case_langchain_embeds_text_and_chats():
    server = {"base_url": f"{DEV_URL}/v1", "api_key": "unused"}
    embeddings = OpenAIEmbeddings(model="minilm", check_embedding_ctx_length=False, **server)
    assert_embeddings(embeddings.embed_documents(EXPECTED["texts"]))
    chunks = ChatOpenAI(**GREEDY, **server).stream(CHAT["prompt"])
    assert "".join(chunk.content for chunk in chunks) == CHAT["text"]


def case_langchain_is_told_to_send_text_and_not_tokens():
    # Its default vocabulary is a download, so it gets one of single bytes.
    import tiktoken

    ranks = {bytes([byte]): byte for byte in range(256)}
    tiktoken.registry.ENCODINGS["cl100k_base"] = tiktoken.Encoding(
        "cl100k_base", pat_str=".", mergeable_ranks=ranks, special_tokens={}
    )
    embeddings = OpenAIEmbeddings(model="minilm", base_url=f"{DEV_URL}/v1", api_key="unused")
    error = refusal(openai.BadRequestError, embeddings.embed_query, text="Hello")
    assert "check_embedding_ctx_length=False" in error.message


outcomes = {}
for name, case in list(globals().items()):
    if name.startswith("case_"):
        try:
            case()
            outcomes[name[5:]] = "ok"
        except Exception:  # noqa: BLE001
            outcomes[name[5:]] = traceback.format_exc()
print(json.dumps(outcomes))
