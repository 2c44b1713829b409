"""Streams under asyncio, and generators and streams as context managers."""

import asyncio

import pytest

from ssdc_runtime import Generator
from toys import reference

PROMPT = reference.random_prompt(5)


def test_more_tasks_than_slots_each_read_their_own_answer(toy):
    generator = toy("partial", "tree")

    async def read(prompt):
        async with generator.stream(prompt, max_tokens=12) as stream:
            return "".join([piece async for piece in stream])

    async def read_all():
        return await asyncio.gather(*(read([token]) for token in range(40)))

    expected = [generator.generate([token], max_tokens=12).text for token in range(40)]
    assert asyncio.run(read_all()) == expected


def test_cancelling_a_task_closes_its_stream(toy):
    generator = toy("partial", "tree")
    stream = generator.stream(PROMPT)

    async def cancel():
        has_begun = asyncio.Event()

        async def read():
            async for _ in stream.deltas():
                has_begun.set()

        task = asyncio.create_task(read())
        await has_begun.wait()
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(cancel())
    with pytest.raises(ValueError, match="closed before its end"):
        stream.result()
    assert generator.free_slots == 1


def test_leaving_a_generator_closes_it_and_its_streams(toy_bundle):
    with Generator(toy_bundle("partial", "tree"), threads=1) as generator:
        stream = generator.stream(PROMPT)
        next(stream)
    with pytest.raises(ValueError, match="closed before its end"):
        stream.result()
    with pytest.raises(ValueError, match="the generator is closed"):
        generator.generate(PROMPT)
    generator.close()


def test_a_stream_gives_the_prompts_logprobs_if_asked(toy):
    generator = toy("partial", "tree")
    result = generator.generate(PROMPT, max_tokens=1, prompt_logprobs=1, top_k=-1)
    assert [entry.token for entry in result.prompt_logprobs] == PROMPT[1:]
    assert generator.generate(PROMPT, max_tokens=1).prompt_logprobs is None
