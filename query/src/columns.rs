//! The two reads that go past Polars' scan: a file's patterns, which are looked up and not joined, and its
//! counts of kinds, which are taken from dictionary keys before any string is made.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Int32Type, Int64Type, Schema, UInt32Type};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use rustc_hash::FxHashMap;

/// Gives `each` the batches of these columns. Strings come as dictionaries.
fn read(path: &Path, names: &[&str], mut each: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
    let mut read = || {
        let file = File::open(path)?;
        let found =
            ArrowReaderMetadata::load(&file, ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
        let keyed = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
        let fields = found.schema().fields().iter().map(|field| match field.data_type() {
            DataType::Utf8 => Arc::new(field.as_ref().clone().with_data_type(keyed.clone())),
            _ => field.clone(),
        });
        let options =
            ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields.collect::<Vec<_>>())));
        let roots = names.iter().map(|name| found.schema().index_of(name)).collect::<Result<Vec<_>, _>>()?;
        let projection = ProjectionMask::roots(found.parquet_schema(), roots);
        let metadata = ArrowReaderMetadata::try_new(found.metadata().clone(), options)?;
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
        reader.with_projection(projection).with_batch_size(8192).build()?.try_for_each(|batch| each(batch?))
    };
    read().with_context(|| path.display().to_string())
}

/// How many of a file's events have each kind.
pub fn count_kinds(path: &Path) -> Result<FxHashMap<String, u64>> {
    let mut counts = FxHashMap::default();
    read(path, &["kind"], |batch| {
        let kinds = batch.column(0).as_dictionary_opt::<Int32Type>().context("`kind` holds no strings")?;
        ensure!(kinds.null_count() == 0, "`kind` holds a null");
        // Four counters for each key, so that a run of one kind does not wait on one counter.
        let mut seen = vec![[0u64; 4]; kinds.values().len()];
        let (fours, rest) = kinds.keys().values().as_chunks::<4>();
        fours.iter().for_each(|keys| (0..4).for_each(|at| seen[keys[at] as usize][at] += 1));
        rest.iter().for_each(|&key| seen[key as usize][0] += 1);
        for (name, seen) in kinds.values().as_string::<i32>().iter().zip(seen).filter(|kind| kind.1 != [0; 4])
        {
            *counts.entry(name.unwrap_or_default().to_owned()).or_default() += seen.iter().sum::<u64>();
        }
        Ok(())
    })?;
    Ok(counts)
}

/// The lanes' offsets in each pattern of a file.
pub fn patterns(path: &Path) -> Result<FxHashMap<u32, [i64; 32]>> {
    let mut patterns = FxHashMap::default();
    read(path, &["id", "offsets"], |batch| {
        let ids = batch["id"].as_primitive_opt::<UInt32Type>().context("`id` is no uint32")?;
        let lists = batch["offsets"].as_list_opt::<i32>().context("`offsets` is no list")?;
        let offsets = lists.values().as_primitive_opt::<Int64Type>().context("`offsets` holds no int64")?;
        for (&id, ends) in ids.values().iter().zip(lists.offsets().windows(2)) {
            let list = &offsets.values()[ends[0] as usize..ends[1] as usize];
            patterns.insert(id, list.try_into().context("a pattern does not have 32 lanes")?);
        }
        Ok(())
    })?;
    Ok(patterns)
}
