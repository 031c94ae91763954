//! Holds the decoder equal to nvdisasm, and pins what the compiler makes of each PTX form.

use warptrace_sass::{Op, Scope};

use crate::toolkit::{ARCHS, Kernel, kernel, kernels};

struct Line<'a> {
    guard: &'a str,
    /// The mnemonic and its modifiers.
    words: Vec<&'a str>,
    operands: Vec<&'a str>,
}

fn for_each_line(check: impl Fn(&Kernel, u32, Line, &str)) {
    let files = ARCHS.into_iter().flat_map(|arch| [("ops", arch), ("flow", arch)]);
    let files = files.chain([80, 90, 100, 120].map(|arch| ("operands", arch))).chain([("wgmma", 90)]);
    for kernel in files.flat_map(|(file, arch)| kernels(file, arch)) {
        assert_eq!(kernel.listing.len(), kernel.code.ops().count());
        for (offset, text) in &kernel.listing {
            let (guard, rest) =
                if text.starts_with('@') { text.split_once(' ').unwrap() } else { ("", &**text) };
            let (name, operands) = rest.split_once(' ').unwrap_or((rest, ""));
            let line =
                Line { guard, words: name.split('.').collect(), operands: operands.split(", ").collect() };
            check(kernel, *offset, line, &format!("sm_{} {} {offset:#x}: {text}", kernel.arch, kernel.name));
        }
    }
}

fn op_of(line: &Line) -> Op {
    let has = |word| line.words.contains(&word);
    let scope = || match () {
        _ if has("CTA") || has("SM") => Scope::Block,
        _ if has("GPU") => Scope::Gpu,
        _ => Scope::System,
    };
    match line.words[0] {
        "MEMBAR" => Op::Fence(scope()),
        "CCTL" if line.words == ["CCTL", "IVALL"] => Op::Acquire,
        "FENCE" if has("ASYNC") => Op::ProxyFence { shared: has("S") },
        "UTMACMDFLUSH" => Op::BulkCommit,
        "LDGDEPBAR" => Op::CopyCommit,
        "UTMALDG" => Op::TensorLoad,
        "UTMASTG" => Op::TensorStore,
        "UTMAREDG" => Op::TensorReduce,
        "UTMACCTL" if has("IV") => Op::TensorMapAcquire,
        "TEX" | "TLD" | "TLD4" | "TXD" => Op::Texture,
        "SULD" => Op::Surface { writes: false },
        "SUST" | "SURED" | "SUATOM" => Op::Surface { writes: true },
        "LDTM" | "STTM" | "UTCCP" | "UTCSHIFT" => Op::TensorMemory,
        name if name.starts_with("UTC") && name.ends_with("MMA") => Op::TensorMemory,
        "ACQBULK" => Op::GridWait,
        "PREEXIT" => Op::GridTrigger,
        "BAR" if has("ARV") => Op::BarArrive,
        "BAR" => Op::BarSync,
        "UCGABAR_ARV" => Op::ClusterArrive,
        "UCGABAR_WAIT" => Op::ClusterWait,
        "SYNCS" if has("EXCH") => Op::MbarInit,
        "SYNCS" if has("PHASECHK") => Op::MbarWait,
        "SYNCS" if has("A0TR") => Op::MbarExpect,
        "SYNCS" if has("A0TX") => Op::MbarCompleteTx,
        "SYNCS" if has("ARRIVE") && !has("A0T1") => Op::MbarArrive { expects: !has("A1T0") && !has("ART0") },
        "ARRIVES" if has("ARVCNT") || has("TRANSCNT") => Op::CopyArrive { counted: has("ARVCNT") },
        "LD" | "LDG" | "ST" | "STG" | "ATOM" | "ATOMG" | "RED" | "REDG" => {
            Op::Access { scope: (has("STRONG") || has("MMIO")).then(scope) }
        }
        "LDGSTS" => Op::CopyAsync { zero_fill: has("ZFILL") || line.operands.len() == 3 },
        "HGMMA" | "IGMMA" | "QGMMA" | "BGMMA" => Op::Wgmma,
        "STSM" => Op::MatrixStore { matrices: line.words.last().unwrap().parse().unwrap_or(1) },
        _ => Op::Other,
    }
}

#[test]
fn ops_match() {
    for_each_line(|kernel, offset, line, place| assert_eq!(kernel.code.op(offset), op_of(&line), "{place}"));
}

#[test]
fn multicasts_match() {
    for_each_line(|kernel, offset, line, place| {
        assert_eq!(kernel.code.multicasts(offset), line.words.contains(&"MULTICAST"), "{place}")
    });
}

#[test]
fn branch_targets_match() {
    for_each_line(|kernel, offset, line, place| {
        let direct = line.words[0] == "BRA" || line.words.starts_with(&["CALL", "REL"]);
        let target =
            line.operands.last().and_then(|last| u32::from_str_radix(last.strip_prefix("0x")?, 16).ok());
        assert_eq!(kernel.code.branch_target(offset), target.filter(|_| direct), "{place}");
    });
}

/// Results come first in a listing: some predicates, at most one register, then more predicates.
#[test]
fn every_result_counts_as_written() {
    let numbered = |name: &str, prefix| {
        name.trim_start_matches('U').strip_prefix(prefix).is_some_and(|n| n.parse::<u8>().is_ok())
    };
    for_each_line(|kernel, offset, line, place| {
        let results = match line.words[0] {
            _ if line.guard == "@!PT" => 0,
            "BAR" | "BRA" | "BRX" | "BRXU" | "CALL" | "RET" | "WARPSYNC" | "NANOSLEEP" => 0,
            "ATOM" | "ATOMG" | "SHFL" | "ELECT" | "QSPC" => 2,
            "IADD3" | "UIADD3" | "LEA" | "ULEA" if line.operands[1].contains('P') => 2,
            "LOP3" | "ULOP3" | "R2UR" if line.operands[0].contains('P') => 2,
            _ => 1,
        };
        for name in
            line.operands.iter().take(results).filter(|name| numbered(name, 'R') || numbered(name, 'P'))
        {
            assert!(kernel.code.may_write(offset, name), "{name} in {place}");
            if numbered(name, 'R') && (line.words.contains(&"64") || line.words.contains(&"WIDE")) {
                let (file, number) = name.split_once('R').unwrap();
                let upper = format!("{file}R{}", number.parse::<u8>().unwrap() + 1);
                assert!(kernel.code.may_write(offset, &upper), "{upper} in {place}");
            }
        }
    });
}

fn without_accesses(kernel: &Kernel) -> Vec<Op> {
    kernel.ops().into_iter().filter(|op| !matches!(op, Op::Access { .. })).collect()
}

#[test]
fn cluster_fences_are_gpu_fences_and_block_fences_do_not_acquire() {
    let [block, gpu, system] = [Scope::Block, Scope::Gpu, Scope::System].map(Op::Fence);
    let wide = [gpu, gpu, gpu, gpu, system, system].into_iter().flat_map(|fence| [fence, Op::Acquire]);
    assert_eq!(
        without_accesses(kernel("ops", 90, "fences")),
        [block, block].into_iter().chain(wide).collect::<Vec<_>>()
    );
}

#[test]
fn only_a_releasing_cluster_arrival_has_a_fence() {
    let mut ops = without_accesses(kernel("ops", 90, "cluster"));
    ops.retain(|op| matches!(op, Op::Fence(_) | Op::ClusterArrive));
    assert_eq!(ops, [Op::Fence(Scope::Gpu), Op::ClusterArrive, Op::ClusterArrive]);
}

#[test]
fn a_proxy_fence_covers_global_memory_unless_it_names_the_blocks_shared_memory() {
    for (name, covers) in [("proxy_all", true), ("proxy_global", true), ("proxy_block", false)] {
        let kernel = kernel("ops", 90, name);
        assert_eq!(kernel.code.fences_global_proxy(kernel.find("FENCE.VIEW")[0]), covers, "{name}");
    }
}

#[test]
fn offsets_outside_the_code_or_inside_an_instruction_are_other() {
    let kernel = kernel("ops", 90, "fences");
    for offset in [kernel.find("MEMBAR")[0] + 4, kernel.text.len() as u32, u32::MAX] {
        assert_eq!(kernel.code.op(offset), Op::Other);
    }
}
