"""Tests that take the fixture `device` run twice: on the emulator, and marked `gpu` on real hardware. Each runs in a
child process, as a cell does, so that this one never loads CuPy."""

import asyncio
import os
import pickle
import shutil
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import emulator
import pytest
from hypothesis import settings

from gpuchar.gpu import presence
from gpuchar.gpu.discover import find_gpus

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


@cache
def _real_gpus():
    return find_gpus()


def pytest_itemcollected(item):
    if {"cluster", "chromium"} & set(item.fixturenames):
        item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not _real_gpus():
        pytest.skip("this machine has no GPU")


@pytest.fixture(autouse=True, scope="session")
def _private_folders(tmp_path_factory):
    os.environ["GPUCHAR_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))  # for the key of aliases
    os.environ["SLURM_CONF"] = os.devnull  # so that no test reaches this machine's cluster
    if not presence.vendor():  # real GPUs are shared with whatever else runs on this machine
        os.environ["GPUCHAR_LOCK_DIR"] = str(tmp_path_factory.mktemp("locks"))


@pytest.fixture(scope="module")
def chromium():
    """For one module only: Playwright's event loop takes this thread, so gpuchar's run in another meanwhile."""
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("no chromium on the PATH")
    with sync_playwright() as playwright, pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(1) as thread:
        patch.setattr(asyncio, "run", lambda work, run=asyncio.run: thread.submit(run, work).result())
        yield playwright.chromium.launch(executable_path=program)


@cache
def emulated_device():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in emulator.environment().items():
            patch.setenv(name, value)
        patch.setattr(presence, "vendor", lambda: "nvidia")
        return find_gpus()[0]


@pytest.fixture
def emulated():
    return emulated_device()


@pytest.fixture
def real(request):
    assert request.node.get_closest_marker("gpu")
    return _real_gpus()[0]


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def device(request):
    return request.getfixturevalue(request.param)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
    device = next((arguments[name] for name in ("device", "emulated", "real") if name in arguments), None)
    if device is None:
        return None
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        outcome = ("passed", "")
        try:
            if device.model == "Emulated GPU":
                emulator.enter()
            pyfuncitem.obj(**arguments)
        except pytest.skip.Exception as skip:
            outcome = ("skipped", str(skip))
        except BaseException:
            outcome = ("failed", traceback.format_exc())
        with os.fdopen(writer, "wb") as pipe:
            pickle.dump(outcome, pipe)
        os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        data = pipe.read()
    _, status = os.waitpid(child, 0)
    result, text = pickle.loads(data) if data else ("failed", f"the test's process died with status {status}")
    if result == "skipped":
        pytest.skip(text)
    if result == "failed":
        pytest.fail(text, pytrace=False)
    return True
