use std::ops::Range;

use warptrace_sass::Tile;

use crate::toolkit::kernel;

type Footprint = Option<Vec<Range<u32>>>;

/// Checks every wgmma of a kernel, with both operands starting at `start`.
#[track_caller]
fn assert_reads(name: &str, start: u32, a: Footprint, b: Footprint) {
    let kernel = kernel("wgmma", 90, name);
    let offsets = kernel.find("GMMA");
    assert!(!offsets.is_empty());
    for offset in offsets {
        let wgmma = kernel.code.wgmma(offset).unwrap();
        let ranges = |tile: Option<Tile>| tile.map(|tile| tile.ranges(start));
        assert_eq!(ranges(wgmma.a), a, "A of {name} at {offset:#x}");
        assert_eq!(ranges(wgmma.b), b, "B of {name} at {offset:#x}");
    }
}

/// `count` runs of `length` bytes, `pitch` apart.
fn runs(start: u32, length: u32, pitch: u32, count: u32) -> Footprint {
    Some((0..count).map(|n| start + n * pitch..start + n * pitch + length).collect())
}

fn whole(start: u32, length: u32) -> Footprint {
    runs(start, length, 0, 1)
}

/// A pattern that repeats `count` times, `pitch` apart, with neighbouring runs merged.
fn repeated(pattern: &[(u32, u32)], pitch: u32, count: u32) -> Footprint {
    let mut merged: Vec<Range<u32>> = Vec::new();
    for (start, length) in
        (0..count).flat_map(|n| pattern.iter().map(move |&(at, length)| (n * pitch + at, length)))
    {
        match merged.last_mut() {
            Some(last) if last.end == start => last.end += length,
            _ => merged.push(start..start + length),
        }
    }
    Some(merged)
}

/// The first 32 bytes of each of 64 rows of 128 bytes: rows 2n and 2n + 1 of every eight have them at 32n.
fn first_quarter_of_128() -> Footprint {
    repeated(&[0, 1, 2, 3, 4, 5, 6, 7].map(|row| (128 * row + row / 2 * 32, 32)), 1024, 8)
}

#[test]
fn unswizzled() {
    assert_reads("dense", 1024, whole(1024, 2048), runs(1024, 256, 512, 2));
    assert_reads("dense", 1 << 24, whole(1 << 24, 2048), runs(1 << 24, 256, 512, 2));
}

#[test]
fn every_element_type_reads_32_bytes_a_row() {
    for name in ["tf32", "fp8", "int8", "bits"] {
        assert_reads(name, 0, whole(0, 2048), whole(0, 512));
    }
    assert_reads("half_sums", 0, whole(0, 2048), whole(0, 1024));
}

#[test]
fn a_swizzle_scatters_one_step_along_k() {
    // Rows of 64 bytes, two to a line: the last four rows of every eight have their halves swapped.
    let half = |first: u32| {
        repeated(&[0, 1, 2, 3, 4, 5, 6, 7].map(|row| (64 * row + (first ^ (row / 4 * 32)), 32)), 512, 2)
    };
    assert_reads("swizzled", 0, first_quarter_of_128(), half(0));
    let second = [32, 160, 256, 384, 608, 736, 832, 960].map(|at| (at, 32));
    assert_reads("swizzled", 32, repeated(&second, 1024, 8), half(32));
}

#[test]
fn transposed() {
    assert_reads("transposed_a", 0, runs(0, 1024, 2048, 2), whole(0, 512));
    assert_reads("transposed_b", 0, whole(0, 2048), repeated(&[(0, 128), (256, 128)], 1024, 2));
}

#[test]
fn start_addresses_may_move() {
    assert_reads("staged", 0, first_quarter_of_128(), whole(0, 512));
    assert_reads("advanced", 0, first_quarter_of_128(), whole(0, 512));
    assert_reads("counted", 0, runs(0, 1024, 2048, 2), whole(0, 512));
}

#[test]
fn what_cannot_be_recovered_has_no_tile() {
    assert_reads("in_registers", 0, None, whole(0, 256));
    assert_reads("loaded", 0, None, whole(0, 512));
    assert_reads("base_offset", 0, None, whole(0, 512));
    assert_reads("runtime_leading", 0, None, None);
    assert_reads("sparse", 0, None, None);
}

#[test]
fn a_commit_with_no_multiply_before_it_is_a_wgmma_of_its_own() {
    let kernel = kernel("wgmma", 90, "committed_twice");
    let are_bare = kernel.find("GMMA").into_iter().map(|offset| kernel.code.is_bare_commit(offset));
    assert_eq!(are_bare.collect::<Vec<_>>(), [false, true]);
}
