//! Starts the program, passes signals on to it, and waits for its end.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use warptrace_schema::Ending;
use warptrace_wire::SOCKET_VARIABLE;

pub fn prepare(words: &[OsString], library: &Path, socket: &Path) -> Result<Command> {
    let (program, arguments) = words.split_first().context("there is no program to record")?;
    let path = which::which(program).with_context(|| format!("cannot run {}", program.display()))?;
    let mut command = Command::new(path);
    std::os::unix::process::CommandExt::arg0(&mut command, program);
    command.args(arguments).env("CUDA_INJECTION64_PATH", library).env(SOCKET_VARIABLE, socket);
    Ok(command)
}

/// Runs the program until it has ended, and with it every process in `attached`.
///
/// The first signal is the program's to handle. A program that waits for a hung kernel may never do
/// so, and a second signal therefore kills it.
pub fn supervise(
    mut command: Command,
    timeout: Option<Duration>,
    attached: &Mutex<Vec<Pid>>,
) -> Result<Ending> {
    let mut signals = SignalsInfo::<WithOrigin>::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT])?;
    let mut child =
        command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let (start, mut status, mut signalled, mut timed_out) = (Instant::now(), None, false, false);
    loop {
        status = if status.is_some() { status } else { child.try_wait()? };
        let others = attached.lock().unwrap().clone();
        let program = status.is_none().then(|| Pid::from_child(&child));
        let kill_all = || others.iter().chain(&program).for_each(|&pid| _ = kill_process(pid, Signal::KILL));
        if let Some(status) = status.filter(|_| others.is_empty()) {
            let ending = status.signal().map_or(Ending::Exit(status.code().unwrap_or(0)), Ending::Signal);
            return Ok(if timed_out { Ending::Timeout } else { ending });
        } else if timeout.is_some_and(|limit| start.elapsed() >= limit) {
            timed_out = true;
            kill_all();
        }
        for origin in signals.pending() {
            // A signal from the terminal has no sender, and has reached the program already.
            match (std::mem::replace(&mut signalled, true), program, Signal::from_named_raw(origin.signal)) {
                (false, Some(pid), Some(signal)) => _ = origin.process.map(|_| kill_process(pid, signal)),
                _ => kill_all(),
            }
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}
