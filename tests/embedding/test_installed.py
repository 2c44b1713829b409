"""What `cmake --install` gives an application, as a static and as a shared library."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import onnxruntime
import pytest

from ssdc.text import samples
from toys import checkpoints, native, reference, released, vocabularies

HERE = Path(__file__).parent
PROMPT = reference.random_prompt(70)
IDS = ",".join(map(str, PROMPT))
REQUESTS = [(0, 0), (0.8, 7), (1.2, 2**64 - 1)]  # temperature and seed


@pytest.fixture(scope="module", params=["static", "shared"])
def prefix(request, tmp_path_factory):
    """An installation, moved from where it was made."""
    folder, printed = native.build_library(
        request.param, BUILD_SHARED_LIBS=request.param == "shared", CMAKE_INSTALL_LIBDIR="lib"
    )
    assert "ssdc backend: ONNX Runtime on a CPU" in printed
    root = tmp_path_factory.mktemp(request.param)
    native.run("cmake", "--install", folder, "--prefix", root / "first", "--strip")
    return (root / "first").rename(root / "moved here")


@pytest.fixture
def bundle(toy_bundle):
    return toy_bundle("partial", "tree")


def ids(printed):
    return [int(word) for word in printed.split()]


def from_python(toy, temperature, seed):
    generator = toy("partial", "tree")
    return generator.generate(PROMPT, max_tokens=60, temperature=temperature, seed=seed).tokens


def failure(prefix, *arguments, **settings):
    command = [prefix / "bin/ssdc-generate", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False, **settings)
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr


def test_a_cpp_project_gives_pythons_tokens(prefix, bundle, toy, tmp_path):
    native.cmake(HERE / "application", tmp_path, CMAKE_PREFIX_PATH=prefix)
    for temperature, seed in REQUESTS:
        flags = f"--ids {IDS} --max-tokens 60 --temperature {temperature} --seed {seed}".split()
        for program in (tmp_path / "application", prefix / "bin/ssdc-generate"):
            assert ids(native.run(program, bundle, *flags)) == from_python(toy, temperature, seed)


def test_the_example_runs_ssd(prefix, bundle, toy):
    flags = f"--ids {IDS} --max-tokens 60 --mode ssd --draft-device cpu".split()
    assert ids(native.run(prefix / "bin/ssdc-generate", bundle, *flags)) == from_python(toy, 0, 0)


def test_a_c_project_gives_pythons_tokens(prefix, bundle, toy, tmp_path):
    native.cmake(HERE / "c_application", tmp_path, CMAKE_PREFIX_PATH=prefix)
    for temperature, seed in REQUESTS:
        printed = native.run(tmp_path / "application", bundle, 60, temperature, seed, *PROMPT)
        assert ids(printed) == from_python(toy, temperature, seed)


@pytest.mark.parametrize(("compiler", "source"), [("cc", "main.c"), ("c++", "main.cpp")])
def test_pkg_config_is_enough_to_build_a_program(prefix, bundle, toy, tmp_path, compiler, source):
    shutil.copy(HERE / "c_application/main.c", tmp_path)
    (tmp_path / "main.cpp").write_text(native.documented("cpp"))
    native.run(compiler, source, *native.pkg_config(prefix), "-o", "app", cwd=tmp_path)
    expected = toy("partial", "tree").generate([1, 2, 3], max_tokens=64).tokens
    assert ids(native.run(tmp_path / "app", bundle, 64, 0, 0, 1, 2, 3)) == expected


def test_the_programs_of_a_release_compile_unchanged(prefix, bundle, toy, tmp_path):
    native.cmake(released.PROGRAMS, tmp_path, CMAKE_PREFIX_PATH=prefix)
    flags = f"--ids {IDS} --max-tokens 60 --temperature 0.8 --seed 7".split()
    expected = from_python(toy, 0.8, 7)
    assert ids(native.run(tmp_path / "generate", bundle, *flags)) == expected
    assert ids(native.run(tmp_path / "main", bundle, 60, 0.8, 7, *PROMPT)) == expected
    expected = toy("partial", "tree").generate([1, 2, 3], max_tokens=64).tokens
    assert ids(native.run(tmp_path / "documented", bundle)) == expected


def test_the_documented_project_runs(prefix, bundle, toy, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(native.documented("cmake"))
    (tmp_path / "main.cpp").write_text(native.documented("cpp"))
    native.cmake(tmp_path, tmp_path / "build", CMAKE_PREFIX_PATH=prefix)
    expected = toy("partial", "tree").generate([1, 2, 3], max_tokens=64).tokens
    assert ids(native.run(tmp_path / "build/app", bundle)) == expected


def output(*command, **settings):
    """As it is written, whatever its line ends."""
    return subprocess.check_output(list(map(str, command)), **settings).decode()


def as_flags(chat):
    flags = {"system": "--system", "user": "--chat", "assistant": "--chat"}
    return [word for each in chat for word in (flags[each["role"]], each["content"])]


def test_the_example_answers_chats_as_python_does(prefix, bundle, toy):
    texts = (text.replace("\0", "") for text in samples.texts(checkpoints.SPECIAL_TOKENS))
    short = (text for text in texts if 6 < len(text.encode()) < 20)
    for seed in range(20):
        roles = ["system"] * (seed % 2) + ["user", "assistant", "user"]
        chat = [{"role": role, "content": next(short)} for role in roles]
        flags = f"--max-tokens 40 --temperature 0.8 --seed {seed} --threads 1".split()
        printed = output(prefix / "bin/ssdc-generate", bundle, *as_flags(chat), *flags)
        result = toy("partial", "tree").generate(chat, max_tokens=40, temperature=0.8, seed=seed)
        assert printed == result.text + "\n"


def test_the_example_continues_any_text_up_to_a_stop(prefix, bundle, toy):
    command = prefix / "bin/ssdc-generate", bundle, "--prompt", "--help", "--max-tokens", 60
    whole = toy("partial", "tree").generate("--help", max_tokens=60).text
    assert output(*command) == whole + "\n"
    stop = re.findall("[!-~].", whole.replace("\0", "\n"))[2]
    assert output(*command, "--stop", "none", "--stop", stop) == whole.partition(stop)[0] + "\n"


def test_the_documented_chat_loops_answer_as_python_does(prefix, bundle, toy, tmp_path):
    (tmp_path / "main.cpp").write_text(native.documented("cpp", "text"))
    (tmp_path / "main.c").write_text(native.documented("c", "text"))
    in_c = "enable_language(C)\nadd_executable(c main.c)\ntarget_link_libraries(c ssdc::runtime)"
    (tmp_path / "CMakeLists.txt").write_text(native.documented("cmake") + in_c)
    native.cmake(tmp_path, tmp_path / "build", CMAKE_PREFIX_PATH=prefix)
    # The examples set no limit, so the bundle's own default keeps their answers short.
    short = checkpoints.edited_bundle(bundle, tmp_path / "bundle", sampling={"max_tokens": 12})
    chat = []
    for line in ("Hi 🙂</s>", "語\u3000 "):
        chat.append({"role": "user", "content": line})
        answer = toy("partial", "tree").generate(chat, max_tokens=12).text
        chat.append({"role": "assistant", "content": answer})
    lines = [each["content"] + "\n" for each in chat]
    typed = (lines[0] + "too long " * 50 + "\n" + lines[2]).encode()
    assert output(tmp_path / "build/app", short, input=typed) == lines[1] + lines[3]
    assert output(tmp_path / "build/c", short, chat[0]["content"]) == lines[1]


def test_text_that_the_tables_lack_is_refused_and_ids_are_not(prefix, bundle, tmp_path):
    old = vocabularies.released_bundle(tmp_path)
    assert "for text, build it again" in failure(prefix, old, "--prompt", "Hi")
    assert ids(output(prefix / "bin/ssdc-generate", old, "--ids", "1", "--max-tokens", 2))
    edited = checkpoints.edited_bundle(bundle, tmp_path / "edited", chat_template="new")
    assert "changed after the build" in failure(prefix, edited, "--chat", "Hi")
    assert "content of message 0 is not valid UTF-8" in failure(prefix, bundle, "--chat", b"\xff")


def test_a_program_starts_without_any_gpu_library(prefix):
    needed = native.run("ldd", prefix / "bin/ssdc-generate")
    assert "libc.so" in needed
    assert not re.search("libcuda|nvinfer|tensorrt", needed)


def test_onnx_runtime_may_be_named_when_a_program_runs(prefix, bundle, toy):
    (wheels,) = Path(onnxruntime.__file__).with_name("capi").glob("libonnxruntime.*")
    command = prefix / "bin/ssdc-generate", bundle, "--ids", IDS, "--max-tokens", "60"
    printed = native.run(*command, env=os.environ | {"SSDC_ONNXRUNTIME_LIBRARY": str(wheels)})
    assert ids(printed) == from_python(toy, 0, 0)
    absent = os.environ | {"SSDC_ONNXRUNTIME_LIBRARY": "absent.so"}
    assert re.search(r"absent\.so.*set SSDC_ONNX", failure(prefix, *command[1:], env=absent))


def test_the_library_is_under_4_mb(prefix):
    libraries = list((prefix / "lib").glob("libssdc.*"))
    assert 0 < max(library.stat().st_size for library in libraries) < 4_000_000


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--ids are needed"),
        ("--ids 1 --chat Hi", "just one of"),
        ("--chat Hi --chat Hello", "must be the user's"),
        ("--prompt Hi --system Help", "--system needs --chat"),
        ("--ids 1 --stop a", "--stop needs"),
        ("--ids", "--ids needs a value"),
        ("--ids 1,,2", '--ids has ""'),
        ("--ids 1,259", "259, outside the vocabulary"),
        ("--ids 1 --max-tokens 2.5", '--max-tokens has "2.5"'),
        ("--ids 1 --temperature -1", "temperature is -1"),
        ("--ids 1 --threads -1", "threads is -1"),
        ("--ids 1 --fast", "unknown argument --fast"),
    ],
)
def test_the_example_names_a_mistake(prefix, bundle, flags, message):
    assert message in failure(prefix, bundle, *flags.split())


def test_a_platform_without_a_backend_is_named(prefix, bundle, tmp_path):
    checkpoints.edited_bundle(bundle, tmp_path, platform="abacus")
    assert "no backend for the platform abacus" in failure(prefix, tmp_path, "--ids", "1")


def test_a_missing_gpu_is_named(prefix, bundle, tmp_path):
    checkpoints.edited_bundle(bundle, tmp_path, platform="cuda")
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    assert "needs a GPU" in failure(prefix, tmp_path, "--ids", "1", env=hidden)
