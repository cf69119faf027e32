"""The command line."""

import atexit
import builtins
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from types import ModuleType

from torchpool._adopt import launcher

USAGE = """\
usage: python -m torchpool                        show the build, then check and time it
       python -m torchpool profile SCRIPT [ARGS]  run a program, and report what it would gain
       python -m torchpool run SCRIPT [ARGS]      run a program under torchpool.enable()
In place of SCRIPT, -m MODULE runs a module."""


def run_module(name: str, *, is_found_in_argv: bool = False) -> None:
    # What the interpreter itself calls. runpy's public functions take `__main__` away again when
    # its code ends, while threads and exit handlers may still need it.
    runpy._run_module_as_main(name, alter_argv=not is_found_in_argv)  # type: ignore[attr-defined]


def run_script(script: str, main: ModuleType) -> None:
    path = os.path.abspath(script)
    # `python -m` has put the working folder first, unless told to put nothing there.
    has_first_folder = not (sys.flags.isolated or getattr(sys.flags, "safe_path", False))
    if pkgutil.get_importer(path) is not None:  # A folder or a zip file.
        sys.path[:has_first_folder] = [path]
        return run_module("__main__", is_found_in_argv=True)
    if not os.path.exists(path):
        print(f"{sys.executable}: can't open file {path!r}: no such file", file=sys.stderr)
        sys.exit(2)
    if has_first_folder:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    vars(main).update(__file__=path, __cached__=None)
    if path.endswith(".pyc"):
        main.__loader__ = compiled = SourcelessFileLoader("__main__", path)
        return compiled.exec_module(main)
    main.__loader__ = source = SourceFileLoader("__main__", path)
    exec(source.source_to_code(source.get_data(path), path), vars(main))


def begin(command: str) -> None:
    from torchpool._adopt import profile, switch

    if command == "run":
        switch.enable()
    else:
        atexit.unregister(report_no_torch)
        profile.profile_until_exit()


def report_no_torch() -> None:
    print("No call reached the pooling of torch, which was not imported.", file=sys.stderr)


def start(command: str) -> ModuleType:
    """Has the command begin with torch's import, and gives the program its own `__main__`."""
    if command == "profile":
        atexit.register(report_no_torch)
    launcher.with_torch(lambda: begin(command))
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    return main


def main() -> None:
    match sys.argv[1:]:
        case []:
            from torchpool._self_check import self_check

            sys.exit(0 if self_check() else 1)
        case ["run" | "profile" as command, "-m", module, *arguments]:
            sys.argv[:] = "-m", *arguments
            start(command)
            run_module(module)
        case ["run" | "profile" as command, script, *arguments] if not script.startswith("-"):
            sys.argv[:] = script, *arguments
            run_script(script, start(command))
        case ["-h" | "--help"] | ["run" | "profile", "-h" | "--help"]:
            print(USAGE)
        case _:
            print(USAGE, file=sys.stderr)
            sys.exit(2)


if __name__ == "__main__":
    main()
