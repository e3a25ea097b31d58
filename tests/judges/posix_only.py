"""What Python's standard library has on Linux, but not on Windows."""

import importlib
import sys

MODULES = ["fcntl", "grp", "posix", "pty", "pwd", "resource", "termios", "tty"]
NAMES = {
    "os": """O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK O_TMPFILE RTLD_GLOBAL RTLD_NOLOAD RTLD_NOW chown
        fchmod fchown fdatasync fork fstatvfs geteuid getgid getuid mkfifo pathconf posix_fadvise posix_fallocate pread
        preadv pwrite pwritev readv register_at_fork sched_getaffinity sendfile statvfs sync sysconf uname writev""",
    "mmap": "MADV_SEQUENTIAL MADV_WILLNEED MAP_PRIVATE MAP_SHARED PROT_READ PROT_WRITE",
    "signal": "SIGALRM SIGBUS SIGHUP SIGKILL SIGPIPE SIGQUIT alarm pthread_sigmask setitimer",
}
# On Linux, shutil and tempfile need these. On Windows they do the same work in other ways.
KEPT = {"O_NONBLOCK", "O_TMPFILE", "statvfs"}


def remove(monkeypatch):
    for module in MODULES:
        monkeypatch.setitem(sys.modules, module, None)
    for module, names in NAMES.items():
        for name in set(names.split()) - KEPT:
            monkeypatch.delattr(importlib.import_module(module), name, raising=False)
