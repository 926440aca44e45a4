"""Real-time settings, asked of the real kernel in a process of their own, which never spins."""

import json
import os
import subprocess
import sys

import pytest

from thrust_rl_ros.supervisor.parameters import PolicyParameters
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.validation import validate

PRELUDE = """
import _thread, gc, json, os, resource, threading, time
from thrust_rl_ros.ros.realtime import Realtime, thread_ids

def foreign_thread():
    before = thread_ids()
    _thread.start_new_thread(time.sleep, (60,))
    return (thread_ids() - before).pop()

def worker():
    (thread := threading.Thread(target=time.sleep, args=(60,), daemon=True)).start()
    return thread.native_id

def priority(thread):
    return os.sched_getparam(thread).sched_priority

def locked():
    return int(open("/proc/self/status").read().partition("VmLck:")[2].split()[0]) > 0

def drop_privileges():
    resource.setrlimit(resource.RLIMIT_RTPRIO, (0, 0))
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (65536, 65536))
    if os.getuid() == 0:
        os.setuid(65534)

def tell(status, *more):
    print(json.dumps([status.level.name, status.message, status.values, *more]))
"""


def told_by(script):
    done = subprocess.run([sys.executable, "-c", PRELUDE + script], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("given", "cpus"),
    [("", []), (0, [0]), (3, [3]), ("3", [3]), ("2, 4-6", [2, 4, 5, 6]), ([2, 3], [2, 3]), ("[2, 3]", [2, 3])],
)
def test_cpus_are_listed_as_people_type_them(given, cpus):
    assert validate(PolicyParameters, {"cpus": given}).cpus == cpus


@pytest.mark.parametrize("given", [-1, "3-2", "all", 1.5, "0-99999999"])
def test_what_names_no_cpu_is_refused(given):
    with pytest.raises(InputError, match=r"cpus.*names no CPU.*such as 3 or 2,4-6"):
        validate(PolicyParameters, {"cpus": given})


@pytest.mark.parametrize("name", ["realtime_priority", "cpus", "sensor_timeout", "button_stop"])
def test_true_is_no_number(name):
    with pytest.raises(InputError, match=f"{name} is no switch"):
        validate(PolicyParameters, {name: True})


def test_by_default_the_priority_is_the_usual_one_if_it_is_allowed_and_its_lack_is_no_warning():
    script = "status = Realtime(-1, [], False, set()).status(); tell(status, priority(0))"
    level, message, _, priority = told_by(f"drop_privileges(); {script}")
    assert (level, priority, "not allowed here" in message) == ("OK", 0, True)
    if subprocess.run(["chrt", "--fifo", "41", "true"], capture_output=True).returncode == 0:
        assert told_by(script)[::3] == ["OK", 40]


def test_with_zero_nothing_changes_and_collections_are_counted():
    level, message, values, is_locked = told_by(
        "gc.disable(); gc.collect(); realtime = Realtime(0, [], False, set())\n"
        "gc.collect(0); gc.collect(); tell(realtime.status(), locked())"
    )
    assert (level, message, is_locked) == ("OK", "no real-time setting was asked for", False)
    assert (values["scheduling"], values["collections"], values["full_collections"]) == ("normal", 2, 1)


def test_the_priority_reaches_foreign_threads_but_no_worker_and_is_given_back():
    level, message, values, during, after = told_by(
        "blas = foreign_thread(); bystanders = thread_ids(); dds, recorder = foreign_thread(), worker()\n"
        "realtime = Realtime(7, [], False, bystanders)\n"
        "threads = [0, dds, foreign_thread(), blas, recorder, worker()]\n"
        "status = realtime.status(); during = list(map(priority, threads)); realtime.close()\n"
        "tell(status, during, list(map(priority, threads)))"
    )
    if level == "WARN":
        pytest.skip(message)
    assert (message, values["scheduling"]) == ("granted: realtime_priority", "SCHED_FIFO 7")
    assert (during, after) == ([7, 7, 7, 0, 0, 0], [0] * 6)


def test_memory_is_locked_and_given_back():
    level, message, values, *locks = told_by(
        "realtime = Realtime(0, [], True, set()); status, during = realtime.status(), locked()\n"
        "realtime.close(); tell(status, during, locked())"
    )
    if level == "WARN":
        pytest.skip(message)
    assert (message, values["memory_locked"], locks) == ("granted: lock_memory", True, [True, False])


@pytest.mark.parametrize("absent", [[], [9999]])
def test_every_thread_is_pinned_and_an_absent_cpu_is_named(absent):
    allowed = sorted(os.sched_getaffinity(0))
    level, message, values, during, after = told_by(
        f"thread = worker(); realtime = Realtime(0, {[allowed[-1], *absent]}, False, set())\n"
        "status, during = realtime.status(), sorted(os.sched_getaffinity(thread)); realtime.close()\n"
        "tell(status, during, sorted(os.sched_getaffinity(thread)))"
    )
    assert (values["cpus"], during, after) == (str(allowed[-1]), allowed[-1:], allowed)
    assert (level, "CPU 9999 is absent" in message) == (("WARN", True) if absent else ("OK", False))


def test_each_refusal_is_a_warning_with_its_fix():
    level, message, values, is_locked = told_by(
        "drop_privileges(); realtime = Realtime(7, [9999], True, set()); status = realtime.status()\n"
        "realtime.close(); tell(status, locked())"
    )
    assert (level, values["scheduling"], values["memory_locked"], is_locked) == ("WARN", "normal", False, False)
    assert all(words in message for words in ("Raise rtprio", "Set memlock to unlimited", "CPU 9999"))
