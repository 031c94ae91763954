//! The prompt: a statement runs when it ends with a semicolon, and its error ends nothing.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering;

use anyhow::Result;
use rustyline::error::ReadlineError;
use rustyline::{Config, DefaultEditor};
use warptrace_query::{interruption, is_finished, list};

use crate::{print, say};

const HELP: &str = "End a statement with `;`. `.list [NAME]` describes the tables. Ctrl-D or `.quit` leaves.";

/// The file of earlier statements, if its folder can be made.
fn history() -> Option<PathBuf> {
    let chosen = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let folder = chosen.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("warptrace");
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok()?;
    Some(folder.join("history"))
}

pub fn run(answer: impl Fn(&str) -> Result<()>) -> Result<()> {
    let mut editor = DefaultEditor::with_config(Config::builder().max_history_size(1000)?.build())?;
    let history = history();
    // There is none the first time, and the prompt works without one.
    let _ = history.as_ref().map(|path| editor.load_history(path));
    // While a line is read, the editor gets Ctrl-C as a key. While a statement runs, it stops only that.
    signal_hook::flag::register(signal_hook::consts::SIGINT, interruption())?;
    say(HELP);
    let mut text = String::new();
    loop {
        match editor.readline(if text.is_empty() { "sql> " } else { "...> " }) {
            Ok(line) => text = format!("{text}\n{line}").trim_start().into(),
            Err(ReadlineError::Interrupted) => text.clear(),
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
        let words: Vec<&str> = text.trim_end().trim_end_matches(';').split_whitespace().collect();
        let done = match words[..] {
            [".quit" | ".exit" | "quit" | "exit"] => return Ok(()),
            [".list"] | [".list", _] => list(words.get(1).copied()).and_then(|text| print(&text)).map(drop),
            [word, ..] if word.starts_with('.') => print(&format!("{HELP}\n")).map(drop),
            _ if !is_finished(&text) => continue,
            _ => {
                editor.add_history_entry(&text)?;
                let _ = history.as_ref().map(|path| editor.append_history(path));
                interruption().store(false, Ordering::Relaxed);
                answer(&text)
            }
        };
        if let Err(error) = done {
            say(&format!("error: {error:#}"));
        }
        text.clear();
    }
}
