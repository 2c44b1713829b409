"""The official client gets what the generator would have given."""

import pytest
import scipy.special

from ssdc_runtime import Generator
from toys import checkpoints, merges, reference

HI = [{"role": "user", "content": "Hi"}]


def joined(chunks):
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def counts(usage):
    return usage.prompt_tokens, usage.completion_tokens, usage.total_tokens


@pytest.fixture(scope="module")
def merging(bundle, tmp_path_factory):
    return Generator(merges.with_merges(bundle, tmp_path_factory.mktemp("merging")), threads=1)


def test_the_limit_is_honoured_with_true_counts_streamed_and_not(served, solo):
    size = len(solo.tokenizer.encode(HI))
    for field, limit in (
        ("max_completion_tokens", 1),
        ("max_completion_tokens", 9),
        ("max_tokens", 14),
    ):
        expected, usage = solo.generate(HI, max_tokens=limit), (size, limit, size + limit)
        whole = served.chat(**{field: limit})
        (choice,) = whole.choices
        assert (choice.message.role, choice.message.content) == ("assistant", expected.text)
        assert (choice.finish_reason, choice.logprobs, counts(whole.usage)) == (
            "length",
            None,
            usage,
        )

        *chunks, last = served.chat(
            **{field: limit}, stream=True, stream_options={"include_usage": True}
        )
        assert (chunks[0].choices[0].delta.role, joined(chunks)) == ("assistant", expected.text)
        assert [c.choices[0].finish_reason for c in chunks] == [None] * (len(chunks) - 1) + [
            "length"
        ]
        assert (last.choices, counts(last.usage)) == ([], usage)
        assert {(chunk.id, chunk.usage) for chunk in chunks} == {(last.id, None)}


def test_completions_take_text_or_ids_and_default_to_sixteen_tokens(served, solo):
    expected, ids = solo.generate("Hi", max_tokens=16), solo.tokenizer.encode("Hi")
    for prompt in ("Hi", ["Hi"], ids, [ids]):
        whole = served.complete(prompt)
        assert (whole.choices[0].text, counts(whole.usage)) == (expected.text, (3, 16, 19))
    chunks = list(served.complete(stream=True))
    assert "".join(chunk.choices[0].text for chunk in chunks) == expected.text
    assert (chunks[-1].choices[0].finish_reason, chunks[-1].usage) == ("length", None)


def test_every_option_reaches_the_generator_and_a_seed_repeats(served, solo):
    theirs = {"temperature": 1.5, "top_p": 0.9, "presence_penalty": 0.3, "frequency_penalty": 0.2}
    ours = {
        "top_k": 30,
        "min_p": 0.02,
        "repetition_penalty": 1.2,
        "verify": "rejection",
        "depth": 2,
    }
    texts = [
        served.chat(max_tokens=30, seed=seed, extra_body=ours, **theirs).choices[0].message.content
        for seed in (4, 5, 4)
    ]
    expected = solo.generate(HI, max_tokens=30, seed=4, **theirs, **ours).text
    assert texts[0] == texts[2] == expected != texts[1]


def test_the_servers_defaults_apply_where_a_request_is_silent(start, solo):
    served = start(defaults={"temperature": 1.0, "seed": 3, "max_tokens": 20})
    assert (
        served.complete().choices[0].text
        == solo.generate("Hi", temperature=1, seed=3, max_tokens=20).text
    )
    assert (
        served.complete(temperature=0, max_tokens=7).choices[0].text
        == solo.generate("Hi", max_tokens=7).text
    )


def test_text_parts_and_developer_messages_are_understood(served, solo):
    parts = [{"type": "text", "text": "One"}, {"type": "text", "text": "two"}]
    answer = served.chat(max_tokens=3).choices[0].message  # clients send this very object back
    messages = [
        {"role": "developer", "content": "Be kind"},
        answer,
        {"role": "user", "content": parts},
    ]
    plain = [
        {"role": "system", "content": "Be kind"},
        {"role": "assistant", "content": answer.content},
        {"role": "user", "content": "One\ntwo"},
    ]
    reply = served.chat(messages=messages, max_tokens=12)
    assert reply.choices[0].message.content == solo.generate(plain, max_tokens=12).text


def test_no_part_of_a_stop_string_is_sent_as_text_or_as_a_token(start, merging):
    served, full = start(merging), merging.generate(HI, max_tokens=30)
    before, stop = (merging.tokenizer.decode(part) for part in (full.tokens[:6], full.tokens[6:9]))
    whole = served.chat(stop=stop, logprobs=True)
    chunks = list(served.chat(stop=["never", stop], logprobs=True, stream=True))
    assert whole.choices[0].message.content == joined(chunks) == before
    assert whole.choices[0].finish_reason == chunks[-1].choices[0].finish_reason == "stop"
    assert whole.usage.completion_tokens == 9
    assert "".join(entry.token for entry in whole.choices[0].logprobs.content) == before
    for chunk in chunks:
        assert "".join(e.token for e in chunk.choices[0].logprobs.content) == joined([chunk])


@pytest.mark.parametrize("after_broken_text", [False, True])
def test_an_end_token_is_counted_but_not_shown(start, bundle, solo, tmp_path, after_broken_text):
    tokens = solo.generate("Hi", max_tokens=16).tokens
    end = next(
        n
        for n in range(1, 16)
        if tokens[n] not in tokens[:n]
        and solo.tokenizer.decode(tokens[:n]).endswith("\ufffd") == after_broken_text
    )
    served = start(
        Generator(checkpoints.edited_bundle(bundle, tmp_path, end_tokens=[tokens[end]]), 1)
    )
    reply = served.complete(logprobs=0)
    (choice,) = reply.choices
    assert (choice.text, choice.finish_reason) == (solo.tokenizer.decode(tokens[:end]), "stop")
    assert (reply.usage.completion_tokens, len(choice.logprobs.tokens)) == (end + 1, end)


def test_chat_logprobs_are_the_targets_with_the_bytes_of_partial_characters(served, solo, target):
    prompt, expected = solo.tokenizer.encode(HI), solo.generate(HI, max_tokens=24)
    rows = scipy.special.log_softmax(reference.logits(target, prompt + expected.tokens), axis=-1)
    fields = {"max_tokens": 24, "logprobs": True, "top_logprobs": 3}
    whole = served.chat(**fields).choices[0].logprobs.content
    streamed = [
        e for c in served.chat(**fields, stream=True) for e in c.choices[0].logprobs.content
    ]
    for entries in (whole, streamed):
        for entry, row in zip(entries, rows[len(prompt) - 1 : -1], strict=True):
            best = sorted(row, reverse=True)[:3]
            assert [top.logprob for top in entry.top_logprobs] == pytest.approx(best, abs=1e-3)
            assert entry.logprob == pytest.approx(best[0], abs=1e-3)
            assert entry.bytes == entry.top_logprobs[0].bytes
        spelt = b"".join(
            bytes(e.bytes) for e in entries if e.token not in checkpoints.SPECIAL_TOKENS
        )
        assert spelt.decode(errors="replace") == expected.text
        assert any(entry.token == f"\\x{entry.bytes[0]:x}" for entry in entries)


def test_completion_logprobs_have_offsets_and_always_the_chosen_token(start, merging):
    served, options = (
        start(merging),
        {"temperature": 1.0, "seed": 1, "max_tokens": 12, "logprobs": 1},
    )
    expected, (choice,) = merging.generate("Hi", **options), served.complete(**options).choices
    scores = choice.logprobs
    assert scores.token_logprobs == pytest.approx([s.logprob for s in expected.logprobs], abs=1e-4)
    assert "".join(scores.tokens) == choice.text == expected.text
    assert scores.text_offset == [len("Hi" + "".join(scores.tokens[:n])) for n in range(12)]
    assert [
        top[token] for top, token in zip(scores.top_logprobs, scores.tokens, strict=True)
    ] == pytest.approx(scores.token_logprobs)
    assert max(map(len, scores.top_logprobs)) == 2


def test_a_chat_reuses_its_cache_and_its_answer_depends_on_the_request_alone(start, merging):
    served = start(merging)
    first = served.chat(max_tokens=40)
    messages = [*HI, first.choices[0].message.model_dump(), {"role": "user", "content": "More"}]
    second = served.chat(messages=messages, max_tokens=10)
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.prompt_tokens
    assert second.usage.prompt_tokens == len(merging.tokenizer.encode(messages))
    assert second.choices[0].message.content == merging.generate(messages, max_tokens=10).text


def test_a_salt_keeps_a_prompt_from_other_clients(served):
    def cached(salt):
        answer = served.chat(max_tokens=1, extra_body={"cache_salt": salt})
        return answer.usage.prompt_tokens_details.cached_tokens

    assert [cached(salt) > 0 for salt in ("ada", "ada", "bob")] == [False, True, False]


def test_models_and_metrics_describe_the_server(served, solo):
    assert [(model.id, model.max_model_len) for model in served.client.models.list()] == [
        ("toy", 192)
    ]
    assert served.client.models.retrieve("toy").id == "toy"
    served.complete(max_tokens=40)
    expected, metrics = solo.generate("Hi", max_tokens=40), served.metrics()
    assert 0 < expected.acceptance < 1
    assert metrics.items() >= {
        ("acceptance", expected.acceptance),
        ("accepted_tokens_total", expected.stats.accepted),
        ("drafted_tokens_total", expected.stats.drafted),
        ("generated_tokens_total", 40),
        ("prompt_tokens_total", 3),
        ("requests_total:length", 1),
        ("first_token_seconds_count", 1),
        ("slots", 2),
        ("free_slots", 2),
    }
