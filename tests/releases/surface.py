"""The names that a program may use. `python surface.py > RELEASE/surface.json` records them."""

import dataclasses
import importlib
import inspect
import io
import json
import re
from types import SimpleNamespace

import click

MODULES = """
ssdc ssdc.errors ssdc.progress ssdc.recipe ssdc.train ssdc.models ssdc.models.llama
ssdc_runtime ssdc_runtime.bundle ssdc_runtime.conversation ssdc_runtime.options
ssdc_runtime.backends ssdc_runtime.backends.cores ssdc_runtime.backends.cuda
ssdc_runtime.backends.kernel_cache ssdc_runtime.backends.onnx_runtime
ssdc_runtime.backends.onnx_runtime_cuda ssdc_runtime.backends.placements
ssdc_runtime.backends.tensorrt ssdc_runtime.backends.tensorrt_library
ssdc_runtime.server.app ssdc_runtime.server.listener ssdc_runtime.server.settings
ssdc_runtime.text.tokenizer
"""
_NOT_PUBLIC = {
    "ssdc_runtime.Stream.__init__",  # only a generator makes one
    "ssdc_runtime.backends.cores.other_cores",
}


def parameters(function):
    """Each as its name, whether it may be given by position, and whether it may be left out."""
    function = getattr(function, "__wrapped__", function)
    if hasattr(function, "__nb_signature__"):  # a function of the core
        named = re.findall(r"(\w+):", function.__nb_signature__[0][0])
        return [[name, True, False] for name in ("self", *named)]
    return [
        [name, each.kind != each.KEYWORD_ONLY, each.default is not each.empty]
        for name, each in inspect.signature(function).parameters.items()
    ]


def python_names():
    """Each public name, with its parameters if it is a function."""
    found = {}
    for path in MODULES.split():
        module = importlib.import_module(path)
        for name, value in vars(module).items():
            is_own = getattr(value, "__module__", path) == path and not inspect.ismodule(value)
            if name.startswith("_") or not (is_own or name in getattr(module, "__all__", ())):
                continue
            found[f"{path}.{name}"] = parameters(value) if inspect.isfunction(value) else None
            if not inspect.isclass(value):
                continue
            for member, part in vars(value).items():
                if not member.startswith("_") or (
                    member == "__init__" and inspect.isfunction(part)
                ):
                    key = f"{path}.{name}.{member}"
                    found[key] = parameters(part) if inspect.isfunction(part) else None
    return {name: value for name, value in found.items() if name not in _NOT_PUBLIC}


def words():
    """Flags, routes and the keys of requests."""
    from ssdc.cli import main
    from ssdc_runtime import Result, Stats
    from ssdc_runtime.options import Options
    from ssdc_runtime.server import app, schema, settings

    context = click.Context(main)
    found = [
        f"ssdc {name} {flag}"
        for name in main.list_commands(context)
        for parameter in main.get_command(context, name).params
        for flag in parameter.opts + parameter.secondary_opts
    ]
    generator = SimpleNamespace(slots=1, context=2, stream=lambda *_: io.StringIO())
    generator.tokenizer = SimpleNamespace(
        library=SimpleNamespace(get_added_tokens_decoder=dict, decoder=None)
    )
    paths = app.create_app(generator, settings.Settings("toy")).openapi()["paths"]
    found += [f"{method} {path}" for path, methods in paths.items() for method in methods]
    for body in (schema.ChatBody, schema.CompletionBody):
        found += [f"{body.__name__} {field}" for field in body.model_fields]
    for kind in (Result, Stats):
        found += [f"{kind.__name__} {field.name}" for field in dataclasses.fields(kind)]
    return sorted(found + [f"option {name}" for name in Options.__annotations__])


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in python_names().items()]
    print('{"words":', json.dumps(words(), indent=0), ',\n"python": {')
    print(",\n".join(lines), "}}")
