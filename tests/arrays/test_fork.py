"""A child process can use a shared patch, whatever its parent's threads were doing."""

import os

import pytest

from tests.helpers import run_python


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_at_any_moment_of_a_shared_patch():
    outcomes = run_python("""
        import contextlib, os, signal, threading, types
        from sklearn_device_follow._arrays._utils._reversible import (
            SharedPatch, replaced
        )

        owner = types.SimpleNamespace(a=0, b=0)

        def pause(now):
            if now == moment and threading.current_thread() is thread:
                paused.set()
                resume.wait()

        @contextlib.contextmanager
        def add_one():
            with replaced(owner, "a", owner.a + 1):
                pause("applying")
                with replaced(owner, "b", owner.b + 1):
                    yield
                pause("undoing")

        def work():
            with patch.held():
                pause("holding")

        patch = SharedPatch(add_one)
        for moment in "applying", "holding", "undoing":
            paused, resume = threading.Event(), threading.Event()
            thread = threading.Thread(target=work)
            thread.start()
            paused.wait()
            if os.fork() == 0:
                signal.alarm(20)
                with patch.held():
                    print(owner.a, owner.b, end=" ")
                print(owner.a, owner.b, flush=True)
                os._exit(0)
            os.wait()
            resume.set()
            thread.join()
    """)
    assert outcomes.splitlines() == ["1 1 0 0"] * 3
