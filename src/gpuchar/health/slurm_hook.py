"""slurm_hook.sh, made to run this installation of gpuchar."""

import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from gpuchar.paths import python_environment

PROGRAMS = ("scontrol", "hipcc")  # which sites often keep outside the usual folders


def slurm_script(arguments: Sequence[str]) -> str:
    """`arguments` are those of `gpuchar health`."""
    variables = [f"{name}={shlex.quote(value)}" for name, value in python_environment().items()]
    command = " ".join([*variables, shlex.join([sys.executable, "-P", "-m", "gpuchar", "health", *arguments])])
    script = Path(__file__).with_suffix(".sh").read_text(encoding="utf-8")
    usual = re.findall(r"PATH=(.*)", script)[0]
    folders = [str(Path(found).absolute().parent) for name in PROGRAMS if (found := shutil.which(name))]
    path = shlex.quote(":".join(dict.fromkeys([*folders, *usual.split(":")])))
    return script.replace(usual, path).replace("{ gpuchar health; }", f"{{ {command}; }}")
