"""The injected library's reader of Python frames, against the interpreter's own. It needs no GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# Further interpreters to try, separated as in PATH.
PYTHONS = [sys.executable, *filter(None, os.environ.get("WARPTRACE_TEST_PYTHONS", "").split(os.pathsep))]

LIBRARY = """
mod libc {
    pub const RTLD_DEFAULT: *mut u8 = std::ptr::null_mut();
    #[repr(C)]
    pub struct iovec { pub iov_base: *mut u8, pub iov_len: usize }
    unsafe extern "C" {
        pub fn dlsym(handle: *mut u8, name: *const std::ffi::c_char) -> *mut u8;
        pub fn getpid() -> i32;
        pub fn process_vm_readv(pid: i32, to: &iovec, tos: u64, from: &iovec, froms: u64, flags: u64) -> isize;
    }
}
mod python { use crate::libc; SOURCE }

#[unsafe(no_mangle)]
extern "C" fn frames() -> *const std::ffi::c_char {
    let python = python::Interpreter::get().unwrap();
    let mut positions = Vec::new();
    python.positions(&mut positions);
    let lines = positions.into_iter().filter_map(|position| unsafe { python.describe(position) });
    let text: String = lines.map(|(file, name, line)| format!("{file}:{name}:{line}\\n")).collect();
    std::ffi::CString::new(text).unwrap().into_raw()
}

static WAITER: std::sync::OnceLock<python::ThreadState> = std::sync::OnceLock::new();

/// Whether another thread sees the one that made the first call in the function `waits`.
#[unsafe(no_mangle)]
extern "C" fn is_waiting() -> i32 {
    let python = python::Interpreter::get().unwrap();
    let waiter = *WAITER.get_or_init(|| python.this_thread().unwrap());
    std::thread::spawn(move || python.is_in(waiter, "waits")).join().unwrap().into()
}
"""

# `ctypes` lets go of the interpreter's lock during a call, as frameworks do.
PROGRAM = """
import ctypes, sys, traceback
from concurrent.futures import ThreadPoolExecutor

frames = ctypes.CDLL(sys.argv[1]).frames
frames.restype = ctypes.c_char_p

def compare():
    ours, theirs = frames().decode(), traceback.extract_stack()
    assert ours.splitlines() == [f"{it.filename}:{it.name}:{it.lineno}" for it in reversed(theirs)], ours
    return 1

class Größe:
    def __init__(self):
        self.count = sum(compare() for _ in range(2))

    def __add__(self, other):
        return self.count + next(map(lambda _: compare(), [other]))

def waits():
    return ctypes.CDLL(sys.argv[1]).is_waiting()

assert (waits(), ctypes.CDLL(sys.argv[1]).is_waiting()) == (1, 0)

with ThreadPoolExecutor(4) as pool:
    print(sum(pool.map(lambda _: Größe() + 0, range(100))) + compare())
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frames")
    source = (ROOT / "recorder/inject/src/python.rs").read_text().replace("//!", "//")
    (folder / "frames.rs").write_text(LIBRARY.replace("SOURCE", source))
    subprocess.run(["rustc", "--edition=2024", "--crate-type=cdylib", "frames.rs"], cwd=folder, check=True)
    return folder / "libframes.so"


@pytest.mark.parametrize("python", PYTHONS)
def test_frames_are_those_of_a_traceback(library, python, tmp_path):
    (tmp_path / "prögram.py").write_text(PROGRAM)
    run = subprocess.run([python, tmp_path / "prögram.py", library], capture_output=True, text=True, check=False)
    assert run.stdout == "301\n", run.stderr
