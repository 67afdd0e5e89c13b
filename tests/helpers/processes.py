"""Programs and commands that need a process of their own."""

import json
import os
import subprocess
import sys


def run_main(*args, before=""):
    """Runs the command line after the statements in `before`."""
    program = f"import sys\n{before}\nfrom jaxrl_offline.cli import main\nsys.exit(main(sys.argv[1:]))"
    return subprocess.run([sys.executable, "-c", program, *map(str, args)], capture_output=True, text=True)


def run_program(*words, program="", **environment):
    """Runs the installed entry point, with the compilation cache that a user gets."""
    code = f"{program}\nfrom jaxrl_offline.__main__ import run\nrun()"
    inherited = {name: x for name, x in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    words = list(map(str, words))
    return subprocess.run([sys.executable, "-c", code, *words], capture_output=True, env=inherited | environment)


def in_new_process(*args, **environment):
    command = [sys.executable, "-m", "jaxrl_offline", *map(str, args), "--json"]
    return subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True)


def output_of(process):
    printed = process.communicate()[0]
    assert process.returncode == 0
    return json.loads(printed)
