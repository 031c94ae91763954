//! Host call stacks, from return addresses to source lines.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use addr2line::Loader;
use object::Object;
use rustc_hash::FxHashMap;
use warptrace_schema::Frame;

/// Each stack's objects and offsets, innermost first.
#[derive(Default)]
pub struct Stacks(Mutex<Vec<Vec<(PathBuf, u64)>>>);

impl Stacks {
    /// Returns the stack's number in the trace.
    pub fn add(&self, frames: Vec<(PathBuf, u64)>) -> u32 {
        let mut stacks = self.0.lock().unwrap();
        stacks.push(frames);
        stacks.len() as u32
    }

    pub fn frames(&self) -> Vec<Frame> {
        let (mut loaders, mut frames) = (FxHashMap::default(), Vec::new());
        for (places, stack) in self.0.lock().unwrap().iter().zip(1..) {
            let first = frames.len();
            for (path, offset) in places {
                let loader = loaders.entry(path.clone()).or_insert_with(|| debug_info(path));
                // The call is the instruction before the return address.
                let calls = loader.as_ref().and_then(|loader| calls(loader, offset.saturating_sub(1)));
                for call in calls.filter(|calls| !calls.is_empty()).unwrap_or(vec![Frame::default()]) {
                    let (depth, object) = ((frames.len() - first) as u32, path.to_string_lossy().into());
                    frames.push(Frame { stack, depth, object, offset: *offset, ..call });
                }
            }
        }
        frames
    }
}

/// Loading a library's symbols takes long, and is worth it only if it has lines.
fn debug_info(path: &Path) -> Option<Loader> {
    let cache = object::ReadCache::new(File::open(path).ok()?);
    object::File::parse(&cache).ok()?.section_by_name(".debug_line")?;
    Loader::new(path).ok()
}

fn calls(loader: &Loader, address: u64) -> Option<Vec<Frame>> {
    let (mut found, mut calls) = (loader.find_frames(address).ok()?, Vec::new());
    while let Some(frame) = found.next().ok()? {
        let (file, line) = frame.location.map(|at| (at.file, at.line)).unwrap_or_default();
        calls.push(Frame {
            function: frame
                .function
                .and_then(|name| Some(name.demangle().ok()?.into_owned()))
                .unwrap_or_default(),
            file: file.unwrap_or_default().into(),
            line: line.unwrap_or(0),
            ..Frame::default()
        });
    }
    Some(calls)
}
