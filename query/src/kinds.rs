//! A file's events counted by kind. The counts are taken from the dictionary's keys, so no string is made.

use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Int32Type, Schema};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use rustc_hash::FxHashMap;

pub fn count(path: &str) -> Result<FxHashMap<String, u64>> {
    let file = File::open(path)?;
    let found = ArrowReaderMetadata::load(&file, ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
    let at = found.schema().index_of("kind")?;
    let mut fields = found.schema().fields().to_vec();
    let keyed = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
    Arc::make_mut(&mut fields[at]).set_data_type(keyed);
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    let metadata = ArrowReaderMetadata::try_new(found.metadata().clone(), options)?;
    let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata)
        .with_projection(ProjectionMask::roots(found.parquet_schema(), [at]));

    let mut counts = FxHashMap::default();
    for batch in reader.with_batch_size(8192).build()? {
        let batch = batch?;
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
    }
    Ok(counts)
}
