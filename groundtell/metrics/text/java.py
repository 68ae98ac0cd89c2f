"""Runs pycocoevalcap's jars so that they cannot hang, outlive us or write into site-packages."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

_LEAST_SECONDS = 1800
_SECONDS_PER_SENTENCE = 1  # five times what SPICE, the slowest scorer, takes on one core


class ScorerUnavailable(RuntimeError):
    """A scorer gave no score. The message says why, and how to get one."""


def jar_folder(scorer: str) -> Path:
    spec = find_spec("pycocoevalcap")
    if spec is None or not spec.submodule_search_locations:
        raise ScorerUnavailable("pycocoevalcap is not installed. Install it with pip.")
    return Path(next(iter(spec.submodule_search_locations)), scorer)


def one_line(text: str) -> str:
    """Any line break would shift every later caption to another image."""
    return " ".join(text.splitlines())


class Session:
    """A running Java program, spoken to in lines."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin is not None and process.stdout is not None
        self.process, self._input, self._output = process, process.stdin, process.stdout

    def ask(self, line: str, answers: int = 1) -> list[str]:
        self._input.write(line.encode(errors="replace") + b"\n")
        self._input.flush()
        lines = [self._output.readline() for _ in range(answers)]
        if not lines[-1].endswith(b"\n"):
            raise EOFError
        return [answer.decode().strip() for answer in lines]

    def finish(self) -> str:
        """Everything it prints, once it has ended well."""
        self._input.close()
        output = self._output.read()
        if self.process.wait():
            raise EOFError
        return output.decode()


@dataclass(frozen=True)
class Java:
    program: str = "java"
    timeout: float | None = None  # seconds for one run; by default it grows with the work

    def executable(self) -> str:
        program = shutil.which(os.path.expanduser(self.program))
        if program is None:
            raise ScorerUnavailable(
                f"no Java was found as {self.program!r}. Install one, or set scoring.java=PATH."
            )
        return os.path.abspath(program)

    def major_version(self) -> int:
        with self.run(["-version"], merge_errors=True) as session:
            version = re.search(r'version "(?:1\.)?(\d+)', session.finish())
            if version is None:
                raise ValueError
            return int(version[1])

    @contextmanager
    def run(
        self, arguments: Sequence[str], sentences: int = 0, merge_errors: bool = False
    ) -> Iterator[Session]:
        """Turns a crash, a hang or an unreadable answer in the block into ScorerUnavailable."""
        seconds = self.timeout or _LEAST_SECONDS + _SECONDS_PER_SENTENCE * sentences
        program = self.executable()
        with tempfile.TemporaryDirectory(prefix="groundtell-") as scratch:
            # METEOR cannot read its own numbers under a locale with a decimal comma.
            options = ["-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8"]
            options += [f"-Djava.io.tmpdir={scratch}", "-XX:-UsePerfData"]
            errors, timed_out = Path(scratch, "errors"), threading.Event()
            try:
                with errors.open("wb") as error_file:
                    process = subprocess.Popen(
                        [program, *options, *arguments],
                        stdin=subprocess.PIPE,
                        stdout=subprocess.PIPE,
                        stderr=subprocess.STDOUT if merge_errors else error_file,
                        cwd=scratch,
                        start_new_session=True,
                    )
            except OSError as error:
                raise ScorerUnavailable(
                    f"{program} did not start ({error.strerror}). Set scoring.java=PATH."
                ) from None

            def give_up() -> None:
                timed_out.set()
                _kill(process)

            watchdog = threading.Timer(min(seconds, threading.TIMEOUT_MAX), give_up)
            watchdog.start()
            try:
                yield Session(process)
            except (EOFError, OSError, ValueError, LookupError):
                late = f"Java gave no answer in {seconds:g} s. Raise scoring.timeout."
                raise ScorerUnavailable(late if timed_out.is_set() else _why(errors)) from None
            finally:
                watchdog.cancel()
                _kill(process)
                with suppress(OSError), process:  # closes the pipes, and waits
                    pass
                process.wait()


def _why(errors: Path) -> str:
    lines = errors.read_text(errors="replace").splitlines()
    said = next((n for n in lines if "Exception" in n or "Error" in n), "".join(lines[-1:]))
    return (
        f"Java failed ({said.strip()[:200] or 'no message'}). Check its memory, or choose "
        "another with scoring.java=PATH."
    )


def _kill(process: "subprocess.Popen[bytes]") -> None:
    """With its children: `java` is often a wrapper script."""
    with suppress(ProcessLookupError, PermissionError):
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        else:
            process.kill()
