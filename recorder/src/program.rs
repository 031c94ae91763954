//! Starts the program, passes signals on to it, and waits for its end.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use signal_hook::consts::*;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use warptrace_schema::Ending;
use warptrace_wire::SOCKET_VARIABLE;

/// The signals that ask a program to stop, and those that only tell it something.
const STOPPING: [i32; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];
const TELLING: [i32; 2] = [SIGUSR1, SIGUSR2];

pub struct Program {
    command: Command,
    /// What the environment of each of its processes holds.
    mark: Vec<u8>,
    signals: SignalsInfo<WithOrigin>,
    /// Whether signals have their usual effect on this process.
    is_over: Arc<AtomicBool>,
}

/// The signals to pass on. One that this process ignores, as under `nohup`, the program ignores too.
fn passed() -> impl Iterator<Item = i32> + Clone {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    STOPPING.into_iter().chain(TELLING).filter(move |signal| ignored.unwrap_or(0) >> (signal - 1) & 1 == 0)
}

impl Program {
    /// The program is killed if the recorder is.
    pub fn new(words: &[OsString], library: &Path, socket: &Path, divert_output: bool) -> Result<Self> {
        let (program, arguments) = words.split_first().context("there is no program to record")?;
        let path = which::which(program).with_context(|| format!("cannot run {}", program.display()))?;
        let mut command = Command::new(path);
        command.arg0(program).args(arguments).env(SOCKET_VARIABLE, socket);
        command.env("CUDA_INJECTION64_PATH", library).env("NVTX_INJECTION64_PATH", library);
        // SAFETY: the closure makes one system call, which a forked child may.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        if divert_output {
            command.stdout(std::io::stderr());
        }

        static IS_OVER: OnceLock<Arc<AtomicBool>> = OnceLock::new();
        let is_over = IS_OVER.get_or_init(|| {
            let flag = Arc::default();
            passed().for_each(|signal| {
                _ = signal_hook::flag::register_conditional_default(signal, Arc::clone(&flag))
            });
            flag
        });
        is_over.store(false, Relaxed);
        // With a handler for it, a limit on the size of files is an error like a full disk.
        let signals = SignalsInfo::new(passed().chain([SIGXFSZ]))?;
        let mark = [SOCKET_VARIABLE.as_bytes(), b"=", socket.as_os_str().as_bytes()].concat();
        Ok(Self { command, mark, signals, is_over: is_over.clone() })
    }

    /// Runs the program until it has ended, and with it every process in `attached`.
    ///
    /// The first signal to stop is the program's to handle. A program that waits for a hung kernel may
    /// never do so, and a second one therefore kills it.
    pub fn supervise(&mut self, timeout: Option<Duration>, attached: &Mutex<Vec<Pid>>) -> Result<Ending> {
        let mut child = self
            .command
            .spawn()
            .with_context(|| format!("cannot run {}", self.command.get_program().display()))?;
        let (start, mut status, mut signalled, mut timed_out, mut kills) =
            (Instant::now(), None, false, false, false);
        loop {
            status = if status.is_some() { status } else { child.try_wait()? };
            let (program, others) =
                (status.is_none().then(|| Pid::from_child(&child)), attached.lock().unwrap().clone());
            for origin in self.signals.pending().filter(|origin| origin.signal != SIGXFSZ) {
                if STOPPING.contains(&origin.signal)
                    && (std::mem::replace(&mut signalled, true) || program.is_none())
                {
                    kills = true;
                } else if let Some((pid, signal)) = program.zip(Signal::from_named_raw(origin.signal)) {
                    // A signal from the terminal has no sender, and has reached the program already.
                    _ = origin.process.map(|_| kill_process(pid, signal));
                }
            }
            let is_done = status.filter(|_| others.is_empty());
            timed_out |= is_done.is_none() && timeout.is_some_and(|limit| start.elapsed() >= limit);
            // A program that exits may mean to leave a process running. One that is killed does not.
            kills |= timed_out || status.is_some_and(|status| status.signal().is_some());
            if kills {
                self.kill_all(others.into_iter().chain(program).collect());
            }
            if let Some(status) = is_done {
                let ending = status.signal().map_or(Ending::Exit(status.code().unwrap_or(0)), Ending::Signal);
                return Ok(if timed_out { Ending::Timeout } else { ending });
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Kills these processes and the program's descendants. One may fork while they are listed, so they are listed
    /// again until no new one shows.
    fn kill_all(&self, mut found: Vec<Pid>) {
        let mut killed = std::collections::HashSet::new();
        found.extend(self.descendants());
        while !found.is_empty() {
            found.iter().for_each(|&pid| _ = kill_process(pid, Signal::KILL));
            killed.extend(found);
            found = self.descendants().filter(|pid| !killed.contains(pid)).collect();
        }
    }

    /// The program's processes, even those whose parents have gone.
    fn descendants(&self) -> impl Iterator<Item = Pid> {
        std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            let variables = std::fs::read(entry.path().join("environ")).ok()?;
            variables.split(|&byte| byte == 0).any(|variable| variable == self.mark).then_some(pid)
        })
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.is_over.store(true, Relaxed);
    }
}
