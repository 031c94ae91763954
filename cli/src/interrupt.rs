//! Removes half-written files when a signal ends the command.

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

/// As under `nohup`, or in the background of a script.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and with no new action the call only fills that one in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// From now on, a signal that ends the process removes its drafts first. Not for commands that run a program, which
/// pass signals on to it.
pub fn remove_drafts_on_signal() -> Result<()> {
    let mut signals =
        Signals::new([SIGINT, SIGTERM, SIGHUP].into_iter().filter(|&signal| !is_ignored(signal)))?;
    std::thread::spawn(move || {
        for signal in &mut signals {
            warptrace_draft::abandon_all(|| _ = emulate_default_handler(signal));
        }
    });
    Ok(())
}
