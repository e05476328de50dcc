"""Compiling and its cache, mostly on a tiny copy of the package in fresh processes."""

import ast
import gc
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from queue import SimpleQueue

import numba
import numpy as np
import pytest

from nearwise import compiling
from nearwise.compiling import ahead

SOURCE = Path(compiling.__file__).parents[1]
TWICE = "from nearwise.outer import twice; print(twice(0))"


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "nearwise"
    shutil.copytree(SOURCE / "compiling", folder / "compiling", ignore=lambda *_: ["__pycache__"])
    for name in ("errors.py", "threads.py"):
        shutil.copy(SOURCE / name, folder)
    (folder / "__init__.py").touch()
    (folder / "constants.py").write_text("STEP = 1\n")
    (folder / "inner.py").write_text(
        "from nearwise.compiling import kernel\nfrom nearwise.constants import STEP\n"
        "add = kernel(lambda x: x + STEP)\n"
    )
    (folder / "outer.py").write_text(
        "from nearwise.compiling import kernel\nfrom nearwise.inner import add\n"
        "twice = kernel(lambda x: add(add(x)))\n"
    )
    return folder


def run(package, cache_home=None, program=TWICE):
    """What the kernel returns, and how many notices of compiling there were."""
    home = str(cache_home or package.parent / "home")
    environment = {**os.environ, "PYTHONPATH": str(package.parent), "NUMBA_CACHE_DIR": ""}
    command = [sys.executable, "-B", "-c", program]
    done = subprocess.run(
        command,
        env=environment | {"HOME": home, "XDG_CACHE_HOME": home},
        cwd=package.parent,
        capture_output=True,
        text=True,
        check=True,
    )
    return int(done.stdout), done.stderr.count("compiling")


def test_kernels_compile_once_and_again_after_an_imported_file_changes(package):
    assert run(package) == (2, 1)
    assert run(package) == (2, 0)
    (package / "constants.py").write_text("STEP = 5\n")
    assert run(package) == (10, 1)


def test_an_upgrade_may_rename_a_type_that_the_cache_names(package):
    for name in ("Old", "New"):
        (package / "outer.py").write_text(
            "from collections import namedtuple\nfrom nearwise.compiling import kernel\n"
            f"{name} = namedtuple('{name}', 'x')\ndouble = kernel(lambda pair: 2 * pair.x)\n"
            f"twice = lambda x: double({name}(x + 1))\n"
        )
        assert run(package) == (2, 1)


def test_an_unwritable_install_caches_in_the_home_folder_or_not_at_all(package):
    (package / "__pycache__").touch()  # A file in its place stops even an administrator.
    assert run(package) == (2, 1)
    assert run(package) == (2, 0)
    assert run(package, cache_home=package / "__init__.py") == (2, 1)


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_file_is_a_miss_and_is_replaced(package, suffix):
    run(package)
    for damage in (lambda content: content[:-20], lambda content: b"", flip_a_bit):
        files = list(package.glob(f"__pycache__/*.{suffix}"))
        assert files
        for file in files:
            file.write_bytes(damage(file.read_bytes()))
        assert run(package) == (2, 1)
    assert run(package) == (2, 0)


def test_a_write_that_fails_after_an_upgrade_never_revives_the_old_code(package):
    run(package)
    old_code = {file: file.read_bytes() for file in package.glob("__pycache__/*.nbc")}
    (package / "constants.py").write_text("STEP = 5\n")
    run(package)
    for file, content in old_code.items():  # as if the disk had room only for the new indexes
        file.write_bytes(content)
    assert run(package) == (10, 1)
    assert run(package) == (10, 0)


def test_processes_that_race_for_a_file_never_run_each_others_signatures(package):
    (package / "outer.py").write_text(
        "from nearwise.compiling import kernel\nsame = kernel(lambda x: x)\n"
        "twice = lambda x: int(same(1) + 2 * same(0.5))\n"
    )
    assert run(package) == (2, 1)
    first, second = package.glob("__pycache__/*.nbc")
    second.write_bytes(first.read_bytes())  # both chose one name, and the other wrote last
    assert run(package) == (2, 1)
    assert run(package) == (2, 0)


# Each hides or changes a private name of Numba's, while nearwise looks for it.
CHANGES = {
    "a new release": "patch('numba.__version__', '9.0.0')",
    "a library class": "patch('numba.core.codegen.JITCodeLibrary', object)",
    "the cache class": "patch('numba.core.caching.FunctionCache', object)",
    "the cache's files": "patch('numba.core.caching.Cache._cache_file', create=True, new=property("
    "lambda self: self.renamed_files, lambda self, files: None))",
    "an argument": "patch('numba.core.caching.Cache._load_overload', lambda self: None)",
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_in_numba_never_runs_old_code(package, change):
    run(package)
    (package / "constants.py").write_text("STEP = 5\n")
    program = f"import numba\nfrom unittest.mock import patch\n{CHANGES[change]}.start()\n{TWICE}"
    assert run(package, program=program) == (10, 1)


def test_a_name_that_search_cannot_do_without_gives_a_clear_error(package):
    program = f"from numba.core import cgutils; del cgutils.raw_memcpy\n{TWICE}"
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run(package, program=program)
    assert re.search("raw_memcpy.* install an earlier Numba", failure.value.stderr)


def test_an_unknown_processor_gets_portable_vectors():
    assert compiling.internals.processor_features(object()) == set()


def test_only_compiling_knows_numbas_private_names():
    private = re.compile(r"numba\.(core|np|cpython)|\b_nrt\b|magic_tuple|no_c\w+_wrapper")
    users = {f.parent for f in SOURCE.rglob("*.py") if private.search(f.read_text("utf-8"))}
    assert users == {SOURCE / "compiling"}


def test_python_never_calls_a_subroutine():
    """It has no entry from Python, so the call would crash."""

    def decorator(node):
        first = node.decorator_list[0] if getattr(node, "decorator_list", None) else None
        return getattr(getattr(first, "func", first), "id", None)

    inner = {"subroutine", "helper", "step"}
    texts = [file.read_text("utf-8") for file in SOURCE.rglob("*.py")]
    trees = [ast.parse(text) for text in texts if re.search("compiling|simd", text)]
    names = {node.name for tree in trees for node in tree.body if decorator(node) in inner}
    assert "first_at_least" in names
    for tree in trees:
        own = {n.name for n in tree.body if hasattr(n, "name") and decorator(n) not in inner}
        python = [node for node in tree.body if decorator(node) not in {*inner, "kernel", "entry"}]
        calls = [each for node in python for each in ast.walk(node) if isinstance(each, ast.Call)]
        assert not {getattr(call.func, "id", "") for call in calls} & (names - own)


def test_compiling_leaves_other_users_of_numba_as_they_were():
    inner = compiling.subroutine(lambda x: max(x, 1) + np.zeros(2).sum())
    assert compiling.kernel(lambda x: inner(x), cache=False)(3) == 3
    assert gc.isenabled()
    theirs = numba.njit(lambda x: max(x, 1) + np.zeros(2).sum())
    assert theirs(3) == 3
    assert "optnone" not in theirs.inspect_llvm(theirs.signatures[0])


AHEAD = """
import sys
from nearwise.compiling import ahead
from nearwise.outer import twice
ahead.thread_count = lambda n_jobs: n_jobs or {cores}
started = []
sys.addaudithook(lambda event, arguments: started.append(event == "subprocess.Popen"
    and "nearwise.rehearsal" in arguments[1]))
with ahead.compiling_ahead({n_jobs}):
    assert twice(0) == 2
print(sum(started))
"""


def test_a_second_process_starts_only_with_a_core_and_a_cache_to_fill(package):
    """The tiny package has no rehearsal, so that process also fails."""

    def started(cores=2, n_jobs=None, **options):
        return run(package, program=AHEAD.format(cores=cores, n_jobs=n_jobs), **options)[0]

    assert started() == 1
    assert started() == 0  # Nothing is missing.
    shutil.rmtree(package / "__pycache__")
    assert started(cores=1, n_jobs=4) == 0
    shutil.rmtree(package / "__pycache__")
    (package / "__pycache__").touch()
    assert started(cache_home=package / "__init__.py") == 0


def test_the_first_process_waits_for_the_kernel_that_the_second_is_on(package):
    (package / "rehearsal.py").write_text(
        "import time\nfrom nearwise.compiling.ahead import become_second\n"
        "from nearwise.inner import add\nbecome_second()\nadd(1)\ntime.sleep(600)\n"
    )
    program = """
from threading import Event
from nearwise.compiling import ahead
from nearwise.inner import add
ahead.thread_count = lambda n_jobs: 2
with ahead.compiling_ahead(None):
    heard, note = Event(), ahead.role._note
    ahead.role._note = lambda name: (note(name), heard.set())
    ahead.role.compiling("another")
    assert heard.wait(120)
    assert add(1) == 2
print(len(add.stats.cache_hits))
"""
    assert run(package, program=program) == (1, 0)


def test_the_second_process_runs_nothing_from_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('from the folder', flush=True)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", str(tmp_path), *sys.path])  # as `python -m` and `-c` do
    program = "import time; print('kernel', flush=True); time.sleep(600)"
    monkeypatch.setattr(ahead, "_COMMAND", ("-P", "-c", program))
    monkeypatch.setattr(ahead, "thread_count", lambda n_jobs: 2)
    heard = SimpleQueue()
    with ahead.compiling_ahead(None):
        ahead.role._note = heard.put
        ahead.role.compiling("another")
        assert heard.get(timeout=60) == "kernel"


def test_a_stuck_second_process_is_not_waited_for_and_is_ended(monkeypatch):
    stuck = "import time; print('kernel', flush=True); time.sleep(600)"
    monkeypatch.setattr(ahead, "_COMMAND", ("-c", stuck))
    monkeypatch.setattr(ahead, "_MAX_WAIT_SECONDS", 0.01)
    monkeypatch.setattr(ahead, "thread_count", lambda n_jobs: 2)
    processes, start = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: processes.append(start(*a, **k)) or processes[0]
    )
    with ahead.compiling_ahead(None):
        ahead.role.compiling("another")
        with ahead.role._changed:
            assert ahead.role._changed.wait_for(lambda: ahead.role._under_way, 60)
        ahead.role.before_loading("kernel")
    assert processes[0].returncode is not None


def test_the_second_process_ends_when_the_first_is_gone():
    program = "from nearwise.compiling.ahead import become_second as b; b()\nwhile True: pass"
    assert subprocess.run([sys.executable, "-c", program], input=b"", timeout=60).returncode == 0


def test_the_rehearsal_compiles_what_a_real_table_needs_for_search_and_explain(tmp_path):
    program = f"""
import gc, runpy
from numba.extending import is_jitted
from nearwise.cli import main
from nearwise.rehearsal import rehearse

def compiled(part=""):
    kernels = [k for k in gc.get_objects() if "Dispatcher" in type(k).__name__ and is_jitted(k)]
    return {{(k, s) for k in kernels for s in k.signatures if part in k.__module__}}

rehearse()
searches = compiled("search.walk") | compiled("search.ranking")
runpy.run_path({str(SOURCE.parents[1] / "examples" / "make_claims.py")!r})["simulate"](
    200, 1).write_csv("claims.csv")
assert not main("fit claims.csv --target cost --id claim_id --model claims.nearwise".split())
assert searches and searches == compiled("search.walk") | compiled("search.ranking")
before = compiled()
assert not main("explain claims.nearwise --row 1".split())
assert compiled() == before, compiled() - before
assert any(k.__module__ == "nearwise.knn.forest" and "changes" in k.__name__ for k, _ in before)
"""
    environment = os.environ | {"PYTHONPATH": str(SOURCE.parent)}
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True
    )
    assert not done.returncode, done.stderr.decode()
