"""Making this process look as if it were on a machine with, or without, a GPU."""

import sys

from standins.cuda import StandInDriver
from standins.tensorrt import StandInTensorRt


def install_gpu(monkeypatch, version=None, **gpu):
    """Gives the TensorRT stand-in, whose `driver` is the GPU's. No other TensorRT is left."""
    driver = StandInDriver(**gpu)
    trt = StandInTensorRt(driver, *([version] if version else []))
    modules = {"tensorrt": None, "tensorrt_rtx": None, "cuda.bindings.driver": driver}
    for name, module in (modules | {trt.__name__: trt}).items():
        monkeypatch.setitem(sys.modules, name, module)
    return trt


def remove_gpus(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", StandInDriver(count=0))
