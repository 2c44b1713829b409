"""Streams among threads, signals and processes."""

import gc
import itertools
import linecache
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import ssdc_runtime.stream
from ssdc_runtime import ArgumentError, Generator, QueueFullError
from ssdc_runtime.backends.onnx_runtime import OnnxRuntimeBackend
from toys import reference
from toys.backends import WatchedBackend

pytestmark = pytest.mark.timeout(120)
PROMPT = reference.random_prompt(9)
OPTIONS = {"max_tokens": 24, "logprobs": 1, "temperature": 0.7, "seed": 3}


@pytest.fixture
def bundle(toy_bundle):
    return toy_bundle("partial", "chain")


@pytest.fixture
def generator(bundle):
    return Generator(bundle, 1)


def answer_of(result):
    return result.tokens, result.text, result.finish_reason, result.logprobs


def wait_until(condition):
    while not condition():
        time.sleep(0.001)


def interrupted(action, after):
    """Raises KeyboardInterrupt before the runtime's line of that number. False if none came."""
    lines = itertools.count()
    package = ssdc_runtime.stream.__file__.removesuffix("stream.py")

    def trace(frame, event, argument):
        # Python itself holds signals back while `with` takes or releases a lock.
        is_locking = "with self._lock" in linecache.getline(
            frame.f_code.co_filename, frame.f_lineno
        )
        if event == "line" and not is_locking and next(lines) == after:
            raise KeyboardInterrupt
        return trace if frame.f_code.co_filename.startswith(package) else None

    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


@pytest.mark.parametrize("mode", ["sd", "ssd"])
@pytest.mark.parametrize("stops", [False, True])
@pytest.mark.slow_after_first
def test_ctrl_c_at_any_line_loses_nothing(generator, mode, stops):
    options = OPTIONS | {"mode": mode, "max_tokens": 8}
    if stops:
        options["stop"] = generator.generate(PROMPT, **options).text[-3:-1]
    expected = answer_of(generator.generate(PROMPT, **options))
    for line in itertools.count():
        stream = generator.stream(PROMPT, **options)
        came = interrupted(stream.result, line)
        assert answer_of(stream.result()) == expected, line
        if not came:
            break
    assert line > 50


def test_a_stream_dropped_in_another_thread_frees_its_slot_for_one_that_waits(generator):
    with ThreadPoolExecutor(1) as other:
        streams = [generator.stream(PROMPT), generator.stream(PROMPT, max_tokens=3)]
        other.submit(next, streams[0]).result()
        streams[1].enqueue(generator.reserve(1))
        assert (generator.free_slots, generator.waiting) == (0, 1)
        other.submit(streams.pop, 0)
    gc.collect()
    assert (generator.free_slots, generator.waiting) == (0, 0)
    assert len(streams[0].result().tokens) == 3


def test_closing_a_stream_that_waits_wakes_its_reader(bundle):
    backend, entered, go_on = WatchedBackend(), threading.Event(), threading.Event()
    generator = Generator(bundle, backend=backend)
    backend.before = lambda calls: (entered.set(), go_on.wait())
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(generator.generate, PROMPT, max_tokens=3)
        entered.wait()
        stream = generator.stream(PROMPT)
        reader = pool.submit(list, stream)
        wait_until(lambda: generator.waiting == 1)
        stream.close()
        try:
            assert (reader.result(30), generator.waiting) == ([], 0)
        finally:
            go_on.set()
        assert len(first.result().tokens) == 3


def test_a_failed_generate_keeps_no_slot(bundle):
    backend = WatchedBackend()
    generator = Generator(bundle, backend=backend)
    backend.before = lambda calls: 1 / 0
    with pytest.raises(ZeroDivisionError) as raised:
        generator.generate(PROMPT)
    assert raised.traceback  # which keeps the stream alive
    assert generator.free_slots == 1


def test_a_full_queue_refuses_until_a_place_is_given_up(generator):
    tickets = [generator.reserve(2) for _ in range(generator.slots + 2)]
    with pytest.raises(QueueFullError, match="limit of 2"):
        generator.reserve(2)
    tickets[0].release()
    del tickets[1]
    assert generator.waiting == 0
    assert generator.reserve(1)


@pytest.fixture(scope="module")
def two_slots(build, target):
    return Generator(build(target, target, slots=2, speculation={"depth": 2}), 1)


@pytest.mark.parametrize("seed", range(8))
def test_any_order_of_uses_from_several_threads_ends_rightly(two_slots, seed):
    generator = two_slots
    expected = answer_of(generator.generate(PROMPT, **OPTIONS))
    streams = [generator.stream(PROMPT, mode=mode, **OPTIONS) for mode in ("plain", "sd", "ssd")]
    closed = set()

    def use(thread):
        chance = random.Random(f"{seed} {thread}")
        for _ in range(12):
            stream, draw = chance.choice(streams), chance.random()
            if draw < 0.02:
                closed.add(stream)
                stream.close()
            elif draw < 0.15:
                next(generator.stream(PROMPT))  # and drops it
            elif draw < 0.5:
                interrupted(lambda: next(stream, None), chance.randrange(40))  # noqa: B023
            else:
                next(stream, None)
        for stream in streams:  # or others would wait a second for a slot that this one left
            list(stream)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(use, range(3)))
    for stream in streams:
        assert stream.tokens == expected[0][: len(stream.tokens)]
        assert stream in closed or answer_of(stream.result()) == expected
    assert (generator.free_slots, generator.waiting) == (generator.slots, 0)


@pytest.mark.parametrize("backend", [None, OnnxRuntimeBackend])
def test_a_round_never_enters_python(bundle, backend):
    generator, entered = Generator(bundle, backend=backend and backend()), []
    session = generator.stream(PROMPT, max_tokens=20)._session
    sys.setprofile(lambda frame, event, argument: entered.append(event))
    while session.step():
        pass
    sys.setprofile(None)
    assert session.stats.rounds > 0
    assert "call" not in entered


@pytest.mark.parametrize(
    ("prompt", "options", "argument", "kind"),
    [
        ([1] * 500, {}, "prompt", "context_length"),
        ("", {}, "prompt", "invalid"),
        ([{"role": "user"}], {}, "prompt", "invalid"),
        ([1], {"top_p": 2}, "top_p", "invalid"),
        ([1], {"depth": 30}, "depth", "invalid"),
        ([1], {"seed": "7"}, "seed", "invalid"),
        ([1], {"stop": [""]}, "stop", "invalid"),
    ],
)
def test_an_error_names_its_argument_and_its_kind(generator, prompt, options, argument, kind):
    with pytest.raises(ArgumentError) as raised:
        generator.generate(prompt, **options)
    assert (raised.value.argument, raised.value.kind) == (argument, kind)


PRELUDE = """
import os, sys, threading, time, warnings
from ssdc_runtime import Generator
from ssdc_runtime.backends.onnx_runtime import OnnxRuntimeBackend

warnings.simplefilter("ignore")
inside, go_on = threading.Event(), threading.Event()

class InPython(OnnxRuntimeBackend):
    def run(self, step):
        if threading.current_thread() is not threading.main_thread():
            inside.set(), go_on.wait()
        super().run(step)

def forever(generator, mode="sd"):
    while True:
        global stream
        try:
            stream = generator.stream([1, 2, 3], mode=mode, max_tokens=0 if mode == "plain" else 99)
            stream.result()
        except ValueError:
            continue
        inside.set()

def status_of_child(action):
    if not (child := os.fork()):
        action()
        sys.exit()
    return os.waitpid(child, 0)[1]
"""


def run(program, bundle):
    command = [sys.executable, "-c", PRELUDE + program, bundle]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.mark.parametrize("backend", ["None", "InPython()"])
def test_a_program_may_end_while_daemon_threads_generate(bundle, backend):
    program = f"""
generator = Generator(sys.argv[1], 2, backend={backend})
go_on.set()
for mode in ("sd", "ssd", "plain", "plain"):
    threading.Thread(target=forever, args=(generator, mode), daemon=True).start()
inside.wait()
print("done")
"""
    for _ in range(3):
        assert run(program, bundle) == "done\n"


@pytest.fixture(scope="module")
def stock(build, target):
    """Its graphs have threads of ONNX Runtime's own."""
    return build(target, platform="cuda", precision="fp16")


def test_the_child_of_a_fork_generates_and_exits(bundle, stock):
    program = """
generator = Generator(sys.argv[1], backend=OnnxRuntimeBackend(2))
answer = lambda: print(generator.generate([1, 2, 3], max_tokens=5).tokens, flush=True)
answer()
assert status_of_child(answer) == status_of_child(list) == 0
"""
    for each in (bundle, stock):
        first, second = run(program, each).splitlines()
        assert first == second


def test_the_child_of_a_fork_in_mid_round_is_told_so(bundle):
    program = """
generator = Generator(sys.argv[1], backend=InPython(2))
threading.Thread(target=forever, args=(generator,), daemon=True).start()
inside.wait()

def attempt():
    for action in (lambda: generator.generate([1]), stream.result):
        try:
            action()
        except RuntimeError as error:
            print(error)

assert status_of_child(attempt) == 0
"""
    assert run(program, bundle).count("forked while another thread") == 2


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_threads_do_not_grow_with_slots(build, target):
    program = """
Generator(sys.argv[1], backend=OnnxRuntimeBackend(1))  # libraries may start threads of their own
before = len(os.listdir("/proc/self/task"))
generator = Generator(sys.argv[1], backend=OnnxRuntimeBackend(2))
generator.generate([1], max_tokens=3)
print(len(os.listdir("/proc/self/task")) - before)
"""
    for settings in ({}, {"platform": "cuda", "precision": "fp16"}):
        few, many = (run(program, build(target, slots=slots, **settings)) for slots in (2, 8))
        assert few == many
