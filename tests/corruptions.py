"""Damages real traces in seeded ways, and sees that the command answers: `python tests/corruptions.py [COUNT]`.

Whatever the damage, the answer must be a report or a message that names the trace, within the caps below. A trace
with checksums whose bytes were changed must be refused. WARPTRACE names the command.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

ROOT = Path(__file__).parent.parent
TRACES = sorted((ROOT / "datasets/cases").iterdir())
MOST_SECONDS, MOST_BYTES = 10, 2 << 30
EXTREMES = [0, 1, 2, 31, 32, 33, 1025, 1 << 16, 1 << 24, (1 << 27) - 1, 1 << 31, (1 << 32) - 1, 1 << 47, (1 << 64) - 1]


def flipped(data, rng):
    data = bytearray(data)
    for at in rng.sample(range(len(data)), min(len(data), rng.choice([1, 1, 2, 8]))):
        data[at] ^= 1 << rng.randrange(8)
    return bytes(data)


def files_with_rows(trace):
    tables = json.loads((trace / "manifest.json").read_text())["tables"]
    return [
        trace / table / f"{part['number']:07}.parquet" for table in tables for part in tables[table] if part["rows"]
    ]


def flip(trace, rng):
    file = rng.choice(files_with_rows(trace))
    file.write_bytes(flipped(file.read_bytes(), rng))


def flip_unchecked(trace, rng):
    """As in a trace from before there were checksums."""
    manifest = trace / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"checksum"', '"ignored"'))
    flip(trace, rng)


def flip_and_sign(trace, rng):
    """With a checksum to match, events and patterns go through the project's own decoder of pages."""
    manifest, table = json.loads((trace / "manifest.json").read_text()), rng.choice(["events", "patterns"])
    part = manifest["tables"][table][0]
    file = trace / table / f"{part['number']:07}.parquet"
    data = file.read_bytes()
    pages = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    file.write_bytes(flipped(data[:pages], rng) + data[pages:] if rng.randrange(4) else flipped(data, rng))
    part["checksum"] = xxhash.xxh3_64_intdigest(file.read_bytes()) % (1 << 32)
    (trace / "manifest.json").write_text(json.dumps(manifest | {"checksum": None}))


def truncate(trace, rng):
    file = rng.choice(sorted(trace.glob("*/*.parquet")))
    os.truncate(file, rng.randrange(file.stat().st_size))


def remove(trace, rng):
    shutil.rmtree(rng.choice(sorted(trace.glob("*/"))))


def link(trace, rng):
    file = rng.choice(sorted(trace.glob("*/*.parquet")))
    outside = file.rename(trace.parent / "outside")
    file.symlink_to(rng.choice([outside, "/dev/zero"]))


def flip_manifest(trace, rng):
    (trace / "manifest.json").write_bytes(flipped((trace / "manifest.json").read_bytes(), rng))


def edit_manifest(trace, rng):
    manifest = json.loads((trace / "manifest.json").read_text())
    parts = manifest["tables"][rng.choice(["events", "events", *manifest["tables"]])]
    field, number = rng.choice(["number", "series", "rows", "launches"]), rng.choice(EXTREMES)
    parts[0][field] = [rng.choice(EXTREMES), number] if field == "launches" else number
    parts += parts[: rng.randrange(8) == 0]
    (trace / "manifest.json").write_text(json.dumps(manifest | {"checksum": None}))


def nonsense(value, kind, others, rng):
    if pa.types.is_integer(kind):
        number = rng.choice([*EXTREMES, rng.getrandbits(64), (value or 0) + 1, rng.choice(others) or 0])
        return number % (1 << kind.bit_width) - (1 << kind.bit_width - 1) * pa.types.is_signed_integer(kind)
    if pa.types.is_list(kind):
        return [nonsense(item, kind.value_type, value, rng) if rng.randrange(4) == 0 else item for item in value]
    if pa.types.is_binary(kind):
        return rng.choice(
            [flipped(value, rng), flipped(value, rng), value[: len(value) // 3], rng.randbytes(len(value))]
        )
    return not value if pa.types.is_boolean(kind) else rng.choice([*others, "", "../../etc/passwd", "\x1b[2J"])


def edit_cells(trace, rng):
    """Ids out of range, absurd sizes and damaged machine code, in files that are sound as Parquet."""
    for _ in range(rng.choice([1, 1, 3])):
        files = files_with_rows(trace)
        file = rng.choice([*files, *(file for file in files * 3 if file.parent.name in ["events", "launches"])])
        table = pq.ParquetFile(file).read(use_threads=False)
        index = rng.randrange(table.num_columns)
        field, cells = table.schema.field(index), table.column(index).to_pylist()
        for row in rng.sample(range(len(cells)), rng.choice([1, 1, len(cells)])):
            cells[row] = nonsense(cells[row], field.type, cells, rng)
        pq.write_table(table.set_column(index, field, pa.array(cells, field.type)), file)


ALWAYS_REFUSED = [flip, truncate, remove, link]
DAMAGES = [*ALWAYS_REFUSED, flip_manifest, edit_manifest, *[flip_unchecked, flip_and_sign] * 4, *[edit_cells] * 10]


def attempt(command, seed):
    """The damage and the exit status, and what is wrong with the answer if anything is."""
    rng = random.Random(seed)
    original, damage = rng.choice(TRACES), rng.choice(DAMAGES)
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as errors:
        trace = Path(shutil.copytree(original, Path(folder) / "trace"))
        damage(trace, rng)
        arguments = [command, "analyze", "--rules", "all", "--format", rng.choice(["text", "json", "html"]), trace]
        process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=errors)
        timer = threading.Timer(MOST_SECONDS, process.kill)
        timer.start()
        _, status, usage = os.wait4(process.pid, 0)
        timer.cancel()
        process.returncode = status = os.waitstatus_to_exitcode(status)
        errors.seek(0)
        message = errors.read().decode(errors="replace")
    is_right = (
        status in ([2] if damage in ALWAYS_REFUSED else [0, 1, 2])
        and usage.ru_maxrss << 10 <= MOST_BYTES
        and (message.startswith("error: ") and str(trace) in message if message else damage not in ALWAYS_REFUSED)
    )
    fault = f"seed {seed}: {damage.__name__} of {original.name}: status {status}, {usage.ru_maxrss} KiB, {message}"
    return (damage.__name__, status), None if is_right else fault


def attempts(command, seeds):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda seed: attempt(command, seed), seeds))
    return Counter(result[0] for result in results), [result[1] for result in results if result[1]]


if __name__ == "__main__":
    counts, faults = attempts(
        os.environ.get("WARPTRACE", "warptrace"), range(int(sys.argv[1]) if sys.argv[1:] else 10_000)
    )
    for (name, status), count in sorted(counts.items()):
        print(f"{name:<15} exit {status}: {count}")
    print(*faults, f"{len(faults)} wrong answers in {counts.total()}", sep="\n")
    sys.exit(bool(faults))
