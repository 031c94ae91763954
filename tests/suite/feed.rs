//! Stands where the injected library and the GPU do, and writes into the recorder's real rings.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use warptrace_recorder::{Follower, Options, Progress, record_followed};
use warptrace_schema::{Event, Kind, Launch, Version, lanes};
use warptrace_wire::log::{Log, Writer};
use warptrace_wire::rings::{RINGS, Rings};
use warptrace_wire::row::{self, Piece};
use warptrace_wire::{Cubin, KernelPlan, Message, RingSet, Shared, Welcome, socket};

/// Where the kernel's code is said to lie.
pub const BASE: u64 = 0x7f12_3456_0000;

pub struct Feed {
    socket: UnixStream,
    log: Log,
    rings: Rings,
    positions: [u64; RINGS],
}

/// A recorded launch in one dimension, without clusters.
pub fn linear_launch(blocks: u32, threads: u32) -> Launch {
    Launch {
        grid_x: blocks,
        grid_y: 1,
        grid_z: 1,
        block_x: threads,
        block_y: 1,
        block_z: 1,
        cluster_x: 1,
        cluster_y: 1,
        cluster_z: 1,
        recorded: true,
        ..Launch::default()
    }
}

/// Compiles a CUDA file for sm_90 with line information.
pub fn compile(source: &Path) -> Vec<u8> {
    let cubin = tempfile::NamedTempFile::new().unwrap();
    let flags = ["-std=c++17", "-O3", "-lineinfo", "-arch=sm_90a", "-cubin", "-o"];
    assert!(
        Command::new("nvcc")
            .args(flags)
            .arg(cubin.path())
            .arg(source)
            .status()
            .expect("nvcc is on PATH")
            .success()
    );
    std::fs::read(cubin.path()).unwrap()
}

/// Records a program that does nothing but wait for `body`.
pub fn record_feed(options: impl FnOnce(&mut Options), output: &Path, body: impl FnOnce(&mut Feed) + Send) {
    record_feed_followed(options, output, None, body);
}

pub fn record_feed_followed(
    options: impl FnOnce(&mut Options),
    output: &Path,
    follower: Option<Follower>,
    body: impl FnOnce(&mut Feed) + Send,
) {
    let folder = tempfile::tempdir().unwrap();
    let (told, done) = (folder.path().join("socket"), folder.path().join("done"));
    let script = r#"ln -s "$WARPTRACE_SOCKET" "$1"; until [ -e "$2" ]; do sleep 0.01; done"#;
    let mut settings = Options::new(vec![
        "sh".into(),
        "-c".into(),
        script.into(),
        "sh".into(),
        told.clone().into(),
        done.clone().into(),
    ]);
    options(&mut settings);
    std::thread::scope(|scope| {
        let recording =
            scope.spawn(|| record_followed(&settings, output, &Progress::default(), follower).unwrap());
        while !told.exists() && !recording.is_finished() {
            std::thread::sleep(Duration::from_millis(1));
        }
        let fed = scope.spawn(|| body(&mut Feed::connect(&told))).join();
        std::fs::write(&done, "").unwrap();
        fed.unwrap();
    });
}

impl Feed {
    fn connect(path: &Path) -> Self {
        let socket = UnixStream::connect(path).unwrap();
        let (_, log) = socket::receive::<Welcome>(&socket).unwrap();
        let log = Log(Shared::map(log.unwrap()).unwrap());
        let question = Message::NeedRings { gpu: "no GPU".into(), driver: Version(0, 0) };
        Writer::default().write(&log, &question, || true);
        let (geometry, memory) = socket::receive::<RingSet>(&socket).unwrap();
        let rings = Rings { shared: Shared::map(memory.unwrap()).unwrap(), geometry: geometry.unwrap() };
        Self { socket, log, rings, positions: [0; RINGS] }
    }

    pub fn send(&self, message: Message) {
        Writer::default().write(&self.log, &message, || true);
    }

    /// Announces a kernel whose address the API gave as `pc`.
    pub fn kernel(&self, cubin: &[u8], symbol: &str, pc: u64) -> KernelPlan {
        self.send(Message::Module { module: 1, cubin: Cubin(cubin.to_vec()) });
        self.send(Message::NeedPlan { module: 1, symbol: symbol.into(), pc, barrier_count: 0 });
        socket::receive(&self.socket).unwrap().0
    }

    pub fn launch(&self, tag: u32, blocks: u32, threads: u32) {
        let seq = 2 * u64::from(tag).max(1);
        self.send(Message::Launch { launch: Launch { seq, ..linear_launch(blocks, threads) }, tag });
    }

    /// Writes pieces as a warp does, waiting for room.
    pub fn write(&mut self, ring: usize, pieces: &[Piece]) {
        let view = self.rings.ring(ring);
        for (&piece, position) in pieces.iter().zip(self.positions[ring]..) {
            while !view.try_put(position, piece) {
                std::thread::yield_now();
            }
        }
        self.positions[ring] += pieces.len() as u64;
    }

    /// Reserves pieces and never writes them, as a warp does that faults.
    pub fn skip(&mut self, ring: usize, pieces: u64) {
        self.positions[ring] += pieces;
    }
}

/// The row of an event whose `launch` is its tag and whose `site` is its offset, with lanes at `addresses`.
pub fn encode(event: &Event, addresses: Option<&[u64; 32]>) -> Vec<Piece> {
    use row::*;
    let is_long = event.barrier != 0 || event.value >= 1 << 15 || event.size > 64;
    let mut pieces = vec![[0; 2]; if is_long { 4 } else { 2 }];
    let short = [
        (MASK, event.mask),
        (BLOCK, event.block),
        (TAG, event.launch),
        (KIND, event.kind as u32),
        (WARP, event.warp),
        (FLAGS, event.flags),
    ];
    let sizes = [
        (SHORT_SIZE, event.size.checked_ilog2().map_or(0, |log| log + 1)),
        (SHORT_VALUE, event.value),
        (LONG, is_long.into()),
    ];
    let long = [(SIZE, event.size), (VALUE, event.value), (BARRIER, event.barrier)];
    for (field, value) in short.into_iter().chain(sizes).chain(long.into_iter().filter(|_| is_long)) {
        field.put(&mut pieces, value.into());
    }
    PC.put(&mut pieces, (BASE + u64::from(event.site)) / 16);
    if is_long {
        STRIDE.put(&mut pieces[OPERAND2_PIECE..], NO_ADDRESS as u64);
    }
    let entry = (event.kind == Kind::BlockEnter).then_some(&[BASE; 32]);
    let Some(addresses) = addresses.or(entry) else {
        STRIDE.put(&mut pieces[OPERAND_PIECE..], NO_ADDRESS as u64);
        return pieces;
    };

    let lead = event.mask.trailing_zeros() as usize;
    let offset = |lane: usize| addresses[lane].wrapping_sub(addresses[lead]) as i64;
    let stride = if event.mask >> lead & 2 == 0 { 0 } else { offset(lead + 1) };
    let fit = |bits| lanes(event.mask).all(|lane| signed(offset(lane) as u64, bits) == offset(lane));
    let step = |bit: usize| {
        signed(offset(if event.mask >> (1 << bit) & 1 == 1 { 1 << bit } else { 0 }) as u64, STEP_BITS as u32)
    };
    let is_tile = event.mask & 3 == 3
        && lanes(event.mask).all(|lane| offset(lane) == lanes(lane as u32).map(step).sum::<i64>());
    let form = match () {
        () if stride.unsigned_abs() < NO_ADDRESS as u64
            && lanes(event.mask).all(|lane| offset(lane) == stride * (lane - lead) as i64) =>
        {
            FORM_AFFINE
        }
        () if is_tile || event.mask == u32::MAX && fit(15) => FORM_NARROW,
        () if fit(31) => FORM_MEDIUM,
        () => FORM_WIDE,
    };
    for (field, value) in [
        (ADDRESS, addresses[lead]),
        (STRIDE, if form == FORM_AFFINE { stride as u64 } else { u64::from(is_tile) }),
        (FORM, form as u64),
    ] {
        field.put(&mut pieces[OPERAND_PIECE..], value);
    }
    if is_tile && form != FORM_AFFINE {
        let steps =
            (0..5).fold(0, |all, bit| all | (step(bit) as u128 % (1 << STEP_BITS)) << (bit * STEP_BITS));
        return [pieces, vec![[steps as u64, (steps >> 64) as u64]]].concat();
    }
    let (bits, first) = (8 << form, 2 * pieces.len());
    pieces.resize(pieces.len() + offset_pieces(&pieces[OPERAND_PIECE..]), [0; 2]);
    for lane in (0..32).filter(|_| form != FORM_AFFINE) {
        let element =
            if form == FORM_WIDE { addresses[lane] } else { offset(lane) as u64 & u64::MAX >> (64 - bits) };
        pieces.as_flattened_mut()[first + lane * bits / 64] |= element << (lane * bits % 64);
    }
    pieces
}
