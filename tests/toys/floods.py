"""Inputs past the limits, which tests and benchmarks/limits.py give to a process of capped memory.

Each is made by a function, so that only one is in memory at a time.
"""

import http.client
import json
import re
import resource
import socket
import subprocess
import sys
from contextlib import contextmanager
from itertools import count, repeat
from pathlib import Path

from ssdc_runtime import Generator
from ssdc_runtime.conversation import Conversation
from ssdc_runtime.server.settings import Settings
from ssdc_runtime.text.tokenizer import Tokenizer

CHAT, COMPLETION = "/v1/chat/completions", "/v1/completions"
SIZE = 2_000_000
TESTS = Path(__file__).parents[1]
HI = '{"role":"user","content":"Hi"}'
PART = '{"type":"text","text":"Hi"}'


def many(item, most=SIZE):
    return ",".join([item] * min(most, SIZE // (len(item) + 1)))


def keys(number, value):
    return ",".join(f'"k{n}":{value}' for n in range(number))


def _chat(messages):
    return CHAT, f'{{"messages":[{messages}]}}'


def _parts(parts):
    return _chat(f'{{"role":"user","content":[{parts}]}}')


def _completion(fields):
    return COMPLETION, f'{{"prompt":"Hi",{fields}}}'


def _prompt(value):
    return COMPLETION, f'{{"prompt":{value}}}'


BODIES = {
    "numbers as messages": lambda: _chat(many("1")),
    "empty messages": lambda: _chat(many("{}")),
    "too many messages": lambda: _chat(many(HI)),
    "most messages, the last bad": lambda: _chat(many(HI, 21_000) + ",1"),
    "most messages, too long": lambda: _chat(many(HI, 21_000)),
    "numbers as parts": lambda: _parts(many("1")),
    "most parts": lambda: _parts(many(PART.replace("Hi", "Hello there"), 21_000)),
    "bad parts in every message": lambda: _chat(many(f'{{"content":[{many("1", 60)}]}}')),
    "too many unknown keys": lambda: _completion(keys(170_000, 1)),
    "most unknown keys": lambda: _completion(keys(65_000, 1)),
    "unclosed nesting": lambda: _prompt("[" * SIZE),
    "deep nesting": lambda: _prompt("[" * 60_000 + "]" * 60_000),
    "many nested arrays": lambda: _prompt(f"[{many('[' * 50 + ']' * 50)}]"),
    "signs in strings": lambda: _prompt("[" + many('":"') + "]"),
    "a huge number": lambda: _completion(f'"temperature":{"9" * SIZE}'),
    "many large numbers": lambda: _prompt(f"[{many('9' * 4000)}]"),
    "fractions as ids": lambda: _prompt(f"[{many('0.5')}]"),
    "many ids": lambda: _prompt(f"[{many('1')}]"),
    "many stop strings": lambda: _completion('"stop":[' + many('"ab"') + "]"),
    "numbers as stop strings": lambda: _completion(f'"stop":[{many("1")}]'),
    "a long stop string": lambda: _completion(f'"stop":"{"x" * SIZE}"'),
    "a long key": lambda: _completion(f'"{"x" * SIZE}":1'),
    "a long mode": lambda: _completion(f'"mode":"{"x" * SIZE}"'),
    "a long role": lambda: _chat(f'{{"role":"{"x" * SIZE}","content":""}}'),
    "a long prompt": lambda: _prompt(f'"{"x" * SIZE}"'),
    "a long message": lambda: _chat(f'{{"role":"user","content":"{"</s>" * (SIZE // 4)}"}}'),
}

TEMPLATES = {
    "a long loop": "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
    "a loop that writes": (
        "{% set x %}{% for a in range(99999) %}{{ 'a' * 99999 ~ a }}{% endfor %}{% endset %}"
    ),
    "endless recursion": "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
    "repetition": "{{ 'x' * 10**10 }}",
    "a power": "{{ 9 ** (9 ** 10) }}",
    "padding": "{{ 'x' | center(9999999999) }}",
    "doubling": (
        "{% set n = namespace(s='x') %}{% for a in range(99) %}{% set n.s = n.s ~ n.s %}"
        "{% endfor %}"
    ),
    "replacing": "{% set s = 'x' * 99999 %}{{ s.replace('x', s) }}",
    "joining": "{{ range(99999) | join('x' * 99999) }}",
    "formatting": "{{ '%9999999999d' % 1 }}",
}


def _user(content, **fields):
    return {"role": "user", "content": content} | fields


def _cyclic():
    message = _user("Hi")
    message["reply_to"] = message
    return [message]


PROMPTS = {
    "20 MB of text": lambda: "word " * 4_000_000,
    "4 MB of text": lambda: "word " * 800_000,
    "a message of 20 MB": lambda: [_user("word " * 4_000_000)],
    "a message of 4 MB": lambda: [_user("word " * 800_000)],
    "20 MB of messages": lambda: [_user("word " * 20)] * 200_000,
    "a field of 20 MB": lambda: [_user("Hi", calls=[{"name": "word " * 4_000_000}])],
    "endless ids": lambda: repeat(5),
    "a huge range": lambda: range(10**30),
    "endless messages": lambda: repeat(_user("")),
    "endless long messages": lambda: (_user(str(n) * 1_000_000) for n in count()),
    "an endless field": lambda: [_user("Hi", calls=count())],
    "a message within itself": _cyclic,
}


def calls(bundle):
    """Each as its name, the argument that its refusal names, and a function that makes it ready."""
    generator = Generator(bundle, threads=1)

    def given(function, make, **options):
        def ready():
            value = make()
            return lambda: function(value, **options)

        return ready

    def chat_with(template):
        tokenizer = Tokenizer(Path(bundle), {"chat_template": template, "special_tokens": {}})
        return lambda: tokenizer.fit([_user("Hi")], generator.context)

    for name, make in PROMPTS.items():
        for function in (generator.generate, generator.stream, generator.logits):
            yield f"{function.__name__}: {name}", "prompt", given(function, make)
    for name in ("20 MB of text", "4 MB of text"):
        yield f"Conversation: {name}", "prompt", given(Conversation(generator).ask, PROMPTS[name])
    for name, template in TEMPLATES.items():
        yield f"template: {name}", "prompt", lambda template=template: chat_with(template)
    for label, name, value in (
        ("10**400", "temperature", 10**400),
        ("a million strings", "stop", ["x"] * 10**6),
        ("20 MB", "stop", "x" * 20_000_000),
    ):
        yield f"{name}: {label}", name, given(generator.stream, lambda: "Hi", **{name: value})
    yield "tokens: endless", "tokens", given(generator.logits, lambda: "Hi", tokens=repeat(1))
    yield "threads: 2**40", "threads", given(Generator, lambda: bundle, threads=2**40)


def status_bytes(field, process="self"):
    text = Path(f"/proc/{process}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+) kB", text)[1]) * 1024


def cap_memory(more=400 * 2**20):
    """From here on the process may take this much more, which includes its threads' stacks."""
    most = status_bytes("VmData") + more
    resource.setrlimit(resource.RLIMIT_DATA, (most, most))


def child(function, *arguments):
    """The command line that calls a function of this module."""
    program = f"import sys; sys.path.append({str(TESTS)!r}); from toys import floods; "
    return [
        sys.executable,
        "-c",
        f"{program}floods.{function}(*sys.argv[1:])",
        *map(str, arguments),
    ]


def refuse_calls(bundle):
    """Prints what each call raised, as a line of JSON."""
    cap_memory()
    for name, argument, ready in calls(bundle):
        try:
            ready()()
        except ValueError as error:
            is_clear = error.argument == argument and len(str(error)) < 700
            print(
                json.dumps([name, is_clear and "MemoryError" not in str(error), str(error)[:700]])
            )
        else:
            print(json.dumps([name, False, "it was accepted"]))


def serve(bundle):
    from ssdc_runtime.server.listener import Server, listen

    server = Server(Generator(bundle, threads=1), Settings("toy"))
    cap_memory()
    with listen("127.0.0.1", 0) as listener:
        print(listener.getsockname()[1], flush=True)
        server.run([listener])


@contextmanager
def capped_server(bundle):
    """Its process id and its port."""
    with subprocess.Popen(child("serve", bundle), stdout=subprocess.PIPE) as process:
        try:
            yield process.pid, int(process.stdout.readline())
        finally:
            process.kill()


def ask(port, path, body=None):
    """The status and the body of the reply."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    try:
        connection.request("GET" if body is None else "POST", path, body)
        reply = connection.getresponse()
        return reply.status, reply.read()
    finally:
        connection.close()


def send(port, path, body):
    """A connection that has sent a request, and reads no reply."""
    connection = socket.create_connection(("127.0.0.1", port))
    head = f"POST {path} HTTP/1.1\r\nHost: test\r\nContent-Length: {len(body)}\r\n\r\n"
    connection.sendall((head + body).encode())
    return connection
