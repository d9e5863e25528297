"""Lets SGLang import on a CPU. Its CPU kernels are not published, and the test model calls none."""


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def absent(*args, **kwargs):
        raise NotImplementedError(f"sgl_kernel.{name} is not installed")

    return absent
