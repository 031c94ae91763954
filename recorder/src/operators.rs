//! Names the frames of a stack that are PyTorch's operators. Its library has no debug information, but exports them.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use object::{Object, ObjectSymbol};
use warptrace_schema::{BACKWARD_NODES, OPERATORS};

const LIBRARY: &str = "libtorch_cpu.so";
/// How the mangled names of the classes in two namespaces start.
const NAMESPACES: [(&str, &str); 2] =
    [("_ZN2at4_ops", OPERATORS), ("_ZN5torch8autograd9generated", BACKWARD_NODES)];

/// The code of each such class's functions, in order.
pub struct Operators(Vec<(Range<u64>, String)>);

impl Operators {
    /// There are none in any other object.
    pub fn of(path: &Path) -> Option<Self> {
        let file = path.ends_with(LIBRARY).then(|| File::open(path).ok())??;
        // SAFETY: the library is in use by the recorded program, and so is not being rewritten.
        let bytes = unsafe { memmap2::Mmap::map(&file) }.ok()?;
        let library = object::File::parse(&*bytes).ok()?;
        let named = library.dynamic_symbols().filter_map(|symbol| {
            Some((symbol.address()..symbol.address() + symbol.size(), class_of(symbol.name().ok()?)?))
        });
        let mut functions: Vec<_> = named.collect();
        functions.sort_unstable_by_key(|(code, _)| code.start);
        Some(Self(functions))
    }

    pub fn at(&self, offset: u64) -> Option<&str> {
        let (code, class) = self.0[..self.0.partition_point(|(code, _)| code.start <= offset)].last()?;
        code.contains(&offset).then_some(class)
    }
}

/// The class of a function by which an operator is called, or a node of a backward pass is run.
fn class_of(symbol: &str) -> Option<String> {
    let (rest, namespace) =
        NAMESPACES.iter().find_map(|(start, name)| Some((symbol.strip_prefix(start)?, name)))?;
    let (length, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
    let (class, function) = rest.split_at_checked(length.parse().ok()?)?;
    let is_entry = ["4callE", "10redispatchE", "5applyE"].iter().any(|name| function.starts_with(name));
    is_entry.then(|| format!("{namespace}{class}"))
}
