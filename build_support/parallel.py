"""Compiles the sources of all extensions from one queue, then links each extension."""

import os
import re
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from setuptools import Extension
from setuptools.errors import CompileError
from torch.utils.cpp_extension import BuildExtension

# Not pip's temporary folder, so that a second build finds the first one's objects.
OBJECTS = f"build/{sys.implementation.cache_tag}-torch{torch.__version__}"


def job_count() -> int:
    setting = os.environ.get("MAX_JOBS", "")
    if not setting:
        return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        sys.exit(f"MAX_JOBS must be a positive integer or unset, got {setting!r}")
    return int(setting)


def parts_of(extension: Extension) -> list[Extension]:
    """An extension's `shared` part is compiled once, for all that have it."""
    return [extension, extension.shared] if hasattr(extension, "shared") else [extension]


def first_error(folder: str) -> str:
    """torch's builder only prints it, and installers hide the output of a build that goes on."""
    output = subprocess.run(["ninja"], cwd=folder, capture_output=True, text=True).stdout
    found = re.search(r"\b(?:error|fatal) *: *(.*)", output)
    return found[1] if found else "see the output of pip install -v"


class ParallelBuild(BuildExtension):
    """torch's builder takes one extension at a time, and each ends with a few slow files."""

    def build_extensions(self) -> None:
        # Without ninja, torch switches one shared compiler between nvcc and C++.
        self.queue = ThreadPoolExecutor(job_count() if self.use_ninja else 1)
        self.compiled: dict[str, list[Future[list[str]]]] = {}
        try:
            super().build_extensions()
            for extension in self.extensions:
                self.link(extension)
        finally:
            self.queue.shutdown(cancel_futures=True)

    def build_extension(self, ext: Extension) -> None:
        for part in parts_of(ext):
            if part.name not in self.compiled:
                jobs = [self.queue.submit(self.compile, part, source) for source in part.sources]
                self.compiled[part.name] = jobs

    def compile(self, extension: Extension, source: str) -> list[str]:
        """ninja skips this if the source, its headers and the flags are as they were."""
        # The CPU back ends share their sources, and no two runs of ninja can share a folder.
        folder = f"{OBJECTS}/{extension.name}/{source.replace('/', '-')}"
        try:
            return self.compiler.compile(
                [source],
                output_dir=folder,
                include_dirs=extension.include_dirs,
                extra_postargs=extension.extra_compile_args,
            )
        except RuntimeError as error:  # From ninja.
            raise CompileError(f"{source} did not compile: {first_error(folder)}") from error

    def link(self, extension: Extension) -> None:
        jobs = [job for part in parts_of(extension) for job in self.compiled[part.name]]
        self.compiler.link_shared_object(
            [path for job in jobs for path in job.result()],
            self.get_ext_fullpath(extension.name),
            libraries=self.get_libraries(extension),
            library_dirs=extension.library_dirs,
            extra_postargs=extension.extra_link_args,
            target_lang="c++",
        )
