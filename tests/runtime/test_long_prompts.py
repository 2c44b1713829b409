"""A prompt far past the context must be encoded before it can be refused."""

import sys
import threading

from ssdc_runtime import Generator


def test_a_long_text_gets_the_usual_ids_and_lets_other_threads_run(toy_bundle):
    tokenizer = Generator(toy_bundle("partial", "chain"), threads=1).tokenizer
    text = "A long prompt, d\u00e9j\u00e0 vu. " * 1000
    chat = [{"role": "user", "content": text}]
    assert tokenizer.encode(text) == tokenizer.library.encode(text).ids
    short = tokenizer.encode([{"role": "user", "content": text[:20]}])
    assert tokenizer.encode(chat)[:20] == short[:20]  # with one start token, the template's

    go, ran = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: go.wait() and ran.set())
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that it runs only if the GIL is given up freely
    try:
        other.start()
        go.set()
        assert any(tokenizer.encode(text) and ran.is_set() for _ in range(200))
    finally:
        sys.setswitchinterval(interval)
        other.join()
