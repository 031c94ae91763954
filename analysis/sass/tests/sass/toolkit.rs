//! Compiles and disassembles the files in `tests/kernels`, each once for each architecture.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, OnceLock};

use object::{Object, ObjectSection};
use warptrace_sass::{Code, Op};

pub const ARCHS: [u32; 6] = [75, 80, 89, 90, 100, 120];

pub struct Kernel {
    pub name: String,
    pub arch: u32,
    pub text: Vec<u8>,
    pub code: Code,
    /// The disassembler's text for each instruction.
    pub listing: Vec<(u32, String)>,
}

impl Kernel {
    /// The offsets of the instructions whose text contains `text`.
    pub fn find(&self, text: &str) -> Vec<u32> {
        self.listing.iter().filter(|(_, line)| line.contains(text)).map(|&(offset, _)| offset).collect()
    }

    pub fn ops(&self) -> Vec<Op> {
        self.code.ops().map(|(_, op)| op).filter(|&op| op != Op::Other).collect()
    }
}

pub fn kernels(file: &'static str, arch: u32) -> &'static [Kernel] {
    type Slot = &'static OnceLock<Vec<Kernel>>;
    static BUILT: Mutex<BTreeMap<(&str, u32), Slot>> = Mutex::new(BTreeMap::new());
    let slot: Slot = BUILT.lock().unwrap().entry((file, arch)).or_insert_with(|| Box::leak(Box::default()));
    slot.get_or_init(|| build(file, arch))
}

pub fn kernel(file: &'static str, arch: u32, name: &str) -> &'static Kernel {
    kernels(file, arch)
        .iter()
        .find(|kernel| kernel.name == name)
        .unwrap_or_else(|| panic!("no {name} in {file}.cu"))
}

fn build(file: &str, arch: u32) -> Vec<Kernel> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/kernels/{file}.cu"));
    let folder = tempfile::tempdir().unwrap();
    let cubin = folder.path().join("kernels.cubin");
    let target = format!("-arch=sm_{arch}{}", if matches!(arch, 90 | 100) { "a" } else { "" });
    run(Command::new("nvcc").args(["-cubin", &target, "-o"]).arg(&cubin).arg(source));
    let listings = run(Command::new("cuobjdump").arg("-sass").arg(&cubin));
    let bytes = std::fs::read(&cubin).unwrap();
    let elf = object::File::parse(&*bytes).unwrap();

    let instruction = |line: &str| {
        let (offset, rest) = line.trim().strip_prefix("/*")?.split_once("*/")?;
        Some((u32::from_str_radix(offset, 16).ok()?, rest.split_once(';')?.0.trim().to_owned()))
    };
    let kernel = |listing: &str| {
        let name = listing.lines().next().unwrap().trim().to_owned();
        let text = elf.section_by_name(&format!(".text.{name}")).unwrap().data().unwrap().to_vec();
        let listing = listing.lines().filter_map(instruction).collect();
        Kernel { name, arch, code: Code::new(&text, arch), text, listing }
    };
    listings.split("Function : ").skip(1).map(kernel).collect()
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| {
        let program = command.get_program().display();
        panic!(
            "cannot run {program}: {error}. These tests need CUDA 13's nvcc, cuobjdump and nvdisasm on PATH."
        )
    });
    assert!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
